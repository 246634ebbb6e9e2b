"""What only one driver can do: factories, COPY, scripts, prepared statements, pools."""

import asyncio
import io
import sqlite3
import sys
import types
import weakref
from contextlib import closing, suppress

import asyncpg
import psycopg2.extras
import psycopg2.pool
import psycopg2.sql
import pytest
from psycopg.conninfo import conninfo_to_dict

from racekit.probes import layers, registry, stream
from racekit.probes.databases import asyncpg as asyncpg_probe
from racekit.probes.databases import psycopg2 as psycopg2_probe
from racekit.probes.databases import sqlite3 as sqlite3_probe
from racekit.probes.databases.sqlite3 import SqliteLink
from racekit.probes.links import Link, Status

DRIVERS = [p for p in registry.DATABASES if p.library in ("psycopg2", "asyncpg", "sqlite3")]
INSERT = "INSERT INTO orders VALUES (1)"
COMMITTED = ["begin", "orders", "commit"]


class Events(stream.Listener):
    def __init__(self):
        self.seen = []

    def on_write(self, statement, table):
        if table:
            self.seen.append(table)

    def on_boundary(self, kind, link, savepoint):
        self.seen.append(kind.value)

    def on_blind_spot(self, what):
        self.seen.append(what)

    def take(self):
        seen, self.seen = self.seen, []
        return seen


@pytest.fixture
def events():
    listener = Events()
    with registry.probing(DRIVERS), stream.listening(listener):
        yield listener


@pytest.fixture
def lite(events):
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute("CREATE TABLE orders (id int)")
        yield connection


@pytest.fixture
def conninfo(scratch):
    with scratch.connect(autocommit=True) as connection:
        connection.execute("CREATE TABLE orders (id int)")
    return scratch.conninfo


def test_sqlite_counts_returned_rows_without_taking_them(lite, events):
    lite.execute("DELETE FROM orders RETURNING id")
    assert events.take() == ["begin"]
    cursor = lite.execute(f"{INSERT} RETURNING id")
    assert events.take() == ["orders"]
    assert cursor.fetchall() == [(1,)]
    assert not sqlite3_probe.link_of(lite).transaction.root.origin.explicit


def test_sqlite_script_commits_first_even_if_it_fails(lite, events):
    lite.executemany("INSERT INTO orders VALUES (?)", iter([(1,), (2,)]))
    with pytest.raises(sqlite3.OperationalError):
        lite.executescript("nonsense")
    assert events.take() == COMMITTED
    lite.executescript(f"BEGIN; {INSERT}; COMMIT")
    assert events.take() == COMMITTED


def test_sqlite_commits_that_no_commit_call_shows(lite, events):
    for sql in ("SAVEPOINT a", INSERT, "RELEASE a"):
        lite.execute(sql)
    assert events.take() == ["begin", "savepoint", "orders", "release", "commit"]
    lite.execute(INSERT)
    lite.isolation_level = None
    assert events.take() == COMMITTED


def test_sqlite_keeps_the_applications_factories(events):
    class Connection(sqlite3.Connection):
        pass

    class Cursor(sqlite3.Cursor):
        def execute(self, sql):
            return super().execute(sql.replace("TABLE_NAME", "orders"))

    for factory in (Connection, lambda *args, **kwargs: Connection(*args, **kwargs)):
        connection = sqlite3.connect(":memory:", factory=factory)
        connection.execute("CREATE TABLE orders (id int)")
        cursor = connection.cursor(Cursor).execute("INSERT INTO TABLE_NAME VALUES (1)")
        assert isinstance(connection, Connection) and isinstance(cursor, Cursor)
        connection.close()
        assert events.take() == ["begin", "orders", "rollback"]


def test_sqlite_that_is_always_in_a_transaction(events):
    if not hasattr(sqlite3.Connection, "autocommit"):
        with pytest.raises(TypeError, match="autocommit"):
            sqlite3.connect(":memory:", autocommit=False)
        return
    with closing(sqlite3.connect(":memory:", autocommit=False)) as connection:
        with connection:
            connection.execute("CREATE TABLE orders (id int)")
        assert events.take() == ["begin", "commit"]
        connection.execute(INSERT)
        connection.autocommit = True
        assert events.take() == COMMITTED


def test_sqlite_early_import_and_older_connection(monkeypatch):
    early, listener = types.ModuleType("early"), Events()
    early.connect, early.db = sqlite3.connect, sqlite3.connect(":memory:")
    original = sqlite3.connect
    monkeypatch.setitem(sys.modules, "early", early)
    with closing(early.db), stream.listening(listener), registry.probing(DRIVERS):
        assert sqlite3_probe.link_of(early.db) is None
        with closing(early.connect(":memory:")) as connection:
            assert sqlite3_probe.link_of(connection)
    assert early.connect is sqlite3.connect is original
    assert any("early.db was opened before" in event for event in listener.seen)


def test_an_upper_layer_keeps_its_connection(lite, events):
    owner = SqliteLink(lite)
    layers.own(lite, owner)
    lite.execute(INSERT)
    assert owner.level.written
    owner.running, events.seen = 1, []
    lite.execute(INSERT)
    owner.running = 0
    assert events.take() == []


def test_psycopg2_factories_copy_and_pools(conninfo, events):
    extras = psycopg2.extras
    pool = psycopg2.pool.SimpleConnectionPool(
        1, 1, conninfo, connection_factory=extras.DictConnection
    )
    connection = pool.getconn()
    extras.register_uuid(conn_or_curs=connection)
    cursor = connection.cursor(cursor_factory=extras.RealDictCursor)
    composed = psycopg2.sql.SQL("INSERT INTO {} VALUES (1)")
    for write in (
        lambda: cursor.execute(composed.format(psycopg2.sql.Identifier("orders"))),
        lambda: cursor.executemany("INSERT INTO orders VALUES (%s)", [(1,), (2,)]),
        lambda: extras.execute_values(cursor, "INSERT INTO orders VALUES %s", [(1,)]),
        lambda: cursor.copy_from(io.StringIO("1\n"), "orders"),
        lambda: connection.cursor().copy_expert("COPY orders FROM STDIN", io.StringIO("1\n")),
    ):
        with connection:
            write()
        assert events.take() == COMMITTED
    cursor.execute("SELECT count(*) FROM orders")
    assert cursor.fetchone() == {"count": 6}
    with pytest.raises(psycopg2.ProgrammingError):
        cursor.execute("nonsense")
    assert psycopg2_probe.link_of(connection).status() is Status.ABORTED
    pool.closeall()
    assert events.take() == ["begin", "rollback"]


def test_psycopg2_connection_is_freed_at_once_after_an_error(conninfo, events):
    connection = psycopg2.connect(conninfo)
    with suppress(psycopg2.ProgrammingError):
        connection.cursor().execute("nonsense")
    reference = weakref.ref(connection)
    del connection
    assert reference() is None


def test_asyncpg_prepared_statements_copy_and_pools(conninfo, scratch, events):
    params = conninfo_to_dict(conninfo)
    options = {name: params.get(name) for name in ("host", "port", "user", "password")}
    options |= {"database": params["dbname"], "server_settings": {"search_path": scratch.schema}}
    insert = "INSERT INTO orders VALUES ($1) RETURNING id"

    async def main():
        async with asyncpg.create_pool(min_size=1, **options) as pool, pool.acquire() as connection:
            prepared = await connection.prepare(insert)
            for write in (
                lambda: prepared.fetchval(1),
                lambda: prepared.executemany([(1,)]),
                lambda: connection.executemany(insert, [(1,)]),
                lambda: connection.cursor(insert, 1),
                lambda: connection.copy_records_to_table("orders", records=[(1,)]),
                lambda: connection.copy_to_table("orders", source=io.BytesIO(b"1\n")),
            ):
                async with connection.transaction():
                    await write()
                assert events.take() == COMMITTED
            async with connection.transaction():
                link = asyncpg_probe.link_of(connection)
                with pytest.raises(asyncpg.DataError):
                    await connection.fetch(insert, "not a number")
                assert link.status() is Status.OPEN
                with pytest.raises(asyncpg.DivisionByZeroError):
                    await connection.fetch("SELECT 1 / 0")
                assert link.status() is Status.ABORTED
            assert events.take() == ["begin", "rollback"]

    asyncio.run(main())


@pytest.mark.parametrize(
    ("following", "expected"),
    [
        ("COMMIT PREPARED 'a'", ["commit"]),
        ("COMMIT", ["outcome-unknown"]),
        ("BEGIN; COMMIT", ["outcome-unknown", "begin", "commit"]),
    ],
)
def test_only_commit_prepared_commits_a_prepared_transaction(events, following, expected):
    """On a bare link, since a server refuses PREPARE TRANSACTION by default."""
    link = Link()
    link.status = lambda: Status.IDLE
    for sql in "BEGIN; PREPARE TRANSACTION 'a'", following:
        link.after(link.before(sql))
    assert events.take() == ["begin", *expected]
