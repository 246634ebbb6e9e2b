"""Where MySQL and MariaDB end a transaction, or never begin one, without being told to."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Event

import pymysql
import pytest
from sqlalchemy import create_engine, text
from sqlalchemy.orm import Session

import racekit


class Client:
    """A bare connection or a session, which writes rows and registers a callback for each."""

    def __init__(self, driver, through, options):
        self.calls, self.engine = [], None
        if through == "session":
            self.engine = create_engine(f"mysql+{driver.lower()}://", connect_args=options)
            self.db = Session(self.engine)
        else:
            self.db = __import__(driver).connect(**options)

    def run(self, sql):
        self.db.execute(text(sql)) if self.engine else self.db.cursor().execute(sql)

    def write(self, n):
        self.run(f"INSERT INTO t VALUES ({n})")
        racekit.after_commit(self.calls.append, n)


@pytest.fixture
def admin(mariadb):
    with pymysql.connect(**mariadb, autocommit=True, ssl_disabled=True) as connection:

        def column(sql):
            (cursor := connection.cursor()).execute(sql)
            return [row[0] for row in cursor.fetchall()]

        column("CREATE TABLE t (n int PRIMARY KEY)")
        column("CREATE TABLE locks (id int PRIMARY KEY, v int)")
        column("INSERT INTO locks SELECT seq, 0 FROM seq_1_to_50")
        column("CREATE PROCEDURE commits() COMMIT")
        column("CREATE PROCEDURE idles() DO 1")
        yield column


@pytest.fixture(
    params=[(d, t) for d in ("pymysql", "MySQLdb") for t in ("driver", "session")], ids=str
)
def connect(request, mariadb, admin):
    pytest.importorskip(request.param[0], reason="mysqlclient is not installed")
    racekit.install()
    clients = []

    def connect(**options):
        clients.append(Client(*request.param, mariadb | options))
        return clients[-1]

    yield connect
    for client in clients:
        client.db.close()
        if client.engine:
            client.engine.dispose()


def test_the_drivers_autocommit(connect, admin):
    client = connect(autocommit=True)
    client.write(1)
    client.db.rollback()
    assert client.calls == admin("SELECT n FROM t") == [1]


def test_a_begin_under_autocommit(connect):
    client = connect(autocommit=True)
    client.run("START TRANSACTION")
    client.write(1)
    assert client.calls == []
    client.db.commit()
    assert client.calls == [1]


@pytest.mark.parametrize(
    ("sql", "commits"),
    [
        ("TRUNCATE locks", True),
        ("/* why */ ALTER TABLE locks ADD w int", True),
        ("DROP TABLE missing", True),
        ("BEGIN", True),
        ("SET autocommit = 1", True),
        ("CALL commits()", True),
        ("CALL idles()", False),
        ("CREATE TEMPORARY TABLE scratch (n int)", False),
        ("DROP nonsense", False),
        ("SELECT 'it\\'s; COMMIT'", False),
        ("INSERT INTO locks VALUES (1, 0)", False),
    ],
)
def test_what_commits_by_itself(connect, admin, sql, commits):
    client = connect()
    client.write(1)
    with suppress(Exception):
        client.run(sql)
    client.db.rollback()
    assert client.calls == admin("SELECT n FROM t") == [1] * commits


def test_a_write_after_an_implicit_commit_has_its_own_fate(connect, admin):
    client = connect()
    client.write(1)
    client.run("TRUNCATE locks")
    client.write(2)
    client.db.rollback()
    assert client.calls == admin("SELECT n FROM t") == [1]


def test_a_swallowed_deadlock_drops_only_what_came_before_it(connect, admin, mariadb):
    def rival():
        with pymysql.connect(**mariadb, ssl_disabled=True) as other:
            # InnoDB sacrifices the transaction that has changed less.
            other.cursor().execute("UPDATE locks SET v = 1 WHERE id > 1")
            has_locks.set()
            other.cursor().execute("UPDATE locks SET v = 1 WHERE id = 1")

    client, has_locks = connect(), Event()
    client.write(1)
    client.run("UPDATE locks SET v = 2 WHERE id = 1")
    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(rival)
        assert has_locks.wait(120)
        with pytest.raises(Exception, match="Deadlock"):
            client.run("UPDATE locks SET v = 2 WHERE id = 2")
        done.result()
    client.write(2)
    client.db.commit()
    assert client.calls == admin("SELECT n FROM t") == [2]


def test_a_lock_time_out_undoes_only_its_statement(connect, admin, mariadb):
    client = connect()
    client.write(1)
    with pymysql.connect(**mariadb, ssl_disabled=True) as other:
        other.cursor().execute("UPDATE locks SET v = 1")
        with pytest.raises(Exception, match="Lock wait timeout"):
            client.run("SELECT * FROM locks FOR UPDATE NOWAIT")
    client.db.commit()
    assert client.calls == admin("SELECT n FROM t") == [1]
