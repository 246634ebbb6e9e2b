from contextlib import ExitStack
from functools import partial

import pymysql
import pytest

from racekit.postgres import names
from racekit.prove.copies.mysql import MysqlCopies, rows_of
from racekit.prove.copies.mysql_sql import way_out
from racekit.prove.databases import CannotProve, Database
from tests.mariadb_server import mariadb, mariadb_port  # noqa: F401


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM shop.orders",
        "UPDATE `Shop` /* a note */ . orders SET id = 1",
        "/*!50000 DELETE FROM shop.orders */",
        "SELECT 1; USE shop",
        "DROP DATABASE shop",
        "SET GLOBAL max_connections = 1",
        "SET @@global.max_connections = 1",
        "SELECT 1 INTO OUTFILE 'rows'",
        "EXECUTE IMMEDIATE @text",
        "START SLAVE",
    ],
)
def test_a_statement_that_leaves_the_copy_is_named(sql):
    assert way_out(sql, {"shop"})


@pytest.mark.parametrize(
    "sql",
    [
        "INSERT INTO sites VALUES ('it\\'s shop.example; USE shop')",
        "SELECT `orders`.`id` FROM orders FOR UPDATE",
        "UPDATE settings SET global = 1",
        "DESCRIBE `shop`.`orders`",
        "SELECT * FROM information_schema.tables",
        "CREATE TABLE notes (id int)",
        "START TRANSACTION",
    ],
)
def test_an_ordinary_statement_passes(sql):
    assert way_out(sql, {"shop", "information_schema"}) is None


@pytest.fixture
def db(mariadb):  # noqa: F811
    with pymysql.connect(**mariadb, autocommit=True) as connection:
        yield partial(rows_of, connection)


@pytest.fixture
def lend(mariadb):  # noqa: F811
    database = Database("mysql", mariadb["database"], connect=partial(pymysql.connect, **mariadb))
    with ExitStack() as exits:
        connection, copies = exits.enter_context(database.connect()), MysqlCopies(exits)
        yield lambda: copies.lend(connection, database, on_known_server=False).name


def test_a_copy_has_its_own_views_triggers_and_sequences(db, lend):
    ((own,),) = db("SELECT DATABASE()")
    db("CREATE SEQUENCE numbers NOCACHE")
    db("CREATE TABLE orders (id int DEFAULT nextval(numbers), twice int AS (id * 2))")
    db("CREATE TABLE log (id int)")
    db(f"CREATE TRIGGER noted AFTER INSERT ON orders FOR EACH ROW INSERT {own}.log SET id = NEW.id")
    db("CREATE VIEW seen AS SELECT * FROM orders")
    db("CREATE VIEW also_seen AS SELECT * FROM seen")
    db("INSERT INTO orders () VALUES ()")
    db(f"INSERT INTO {(copy := lend())}.orders () VALUES ()")
    assert db(f"SELECT * FROM {copy}.also_seen") == [(1, 2), (2, 4)]
    assert db(f"SELECT * FROM {copy}.log") == [(1,), (2,)]
    assert db("SELECT id, nextval(numbers) FROM log") == [(1, 2)]


@pytest.mark.parametrize(
    ("sql", "words"),
    [
        ("CREATE VIEW people AS SELECT user FROM mysql.db", "names the database mysql"),
        ("CREATE TABLE notes (id int) ENGINE MyISAM", "Use InnoDB"),
    ],
)
def test_a_copy_that_would_mislead_is_refused(db, lend, sql, words):
    db(sql)
    with pytest.raises(CannotProve, match=words):
        lend()


def test_only_the_copies_of_a_dead_run_are_dropped(db, lend):
    dead, alive = (f"test_{names.scratch_name(names.new_run(), 1)}" for _ in range(2))
    lookalike = f"test_{names.new_run()}_1_00000000"
    db("SELECT GET_LOCK(%s, 0)", names.run_that_made(alive.removeprefix("test_")))
    for name in (dead, alive, lookalike):
        db(f"CREATE DATABASE {name}")
    lend()
    assert {dead, alive, lookalike} & {name for (name,) in db("SHOW DATABASES")} == {
        alive,
        lookalike,
    }
    db(f"DROP DATABASE {alive}")
