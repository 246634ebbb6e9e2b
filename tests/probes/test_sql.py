"""One table of statements, for the probes' Python and for the analyzer's SQL."""

import json

import pytest

from racekit.probes.sql import commands
from tests.logs.loaded import events, write

CASES = {
    "select 'insert; commit'": "READ",
    "SELECT * FROM t FOR UPDATE": "READ",
    '/* delete */ -- commit\n INSERT INTO app."Order" VALUES (1)': "WRITE Order",
    "UPDATE ONLY t SET a = $$;commit$$": "WRITE t",
    "INSERT OR REPLACE INTO `t` VALUES (E'\\';commit')": "WRITE t",
    "WITH a AS (DELETE FROM x RETURNING *) INSERT INTO y TABLE a": "WRITE x y",
    "WITH a AS (SELECT (replace(b, 'x', '')) FROM t FOR UPDATE) TABLE a": "READ",
    "COPY t (a) FROM STDIN": "WRITE t",
    "COPY (SELECT a FROM t) TO STDOUT": "READ",
    "CALL pay(1)": "WRITE",
    "CREATE TEMP TABLE t ()": "OTHER",
    "CREATE TRIGGER t AFTER INSERT ON a BEGIN DELETE FROM b; END; END": "WRITE, COMMIT",
    'begin; savepoint A; rollback work to "A"': "BEGIN, SAVEPOINT a, ROLLBACK_TO A",
    "RELEASE SAVEPOINT s1; ABORT;": "RELEASE s1, ROLLBACK",
    "  ": "",
    "CREATE TRIGGER t INSERT ON a BEGIN SELECT CASE WHEN b THEN 1 END; END": "WRITE",
    "CREATE FUNCTION f() RETURNS void BEGIN ATOMIC END; COMMIT": "WRITE, COMMIT",
    "CREATE TABLE shifts (begin date); COMMIT": "WRITE, COMMIT",
    "/* old: /* why */ COMMIT */ SELECT 1": "READ",
    "/* SQLite does /* not nest */ COMMIT": "COMMIT",
    "COMMIT AND NO CHAIN": "COMMIT",
    "END WORK AND CHAIN; ABORT AND CHAIN": "COMMIT, BEGIN, ROLLBACK, BEGIN",
    "PREPARE TRANSACTION 'a'; COMMIT PREPARED 'a'": "PREPARE, COMMIT",
    "PREPARE pay AS DELETE FROM t": "OTHER",
    "TRUNCATE TABLE a, ONLY app.b RESTART IDENTITY": "WRITE a b",
    "COPY (DELETE FROM t RETURNING a) TO STDOUT": "WRITE t",
    "WITH a AS (TABLE b) MERGE INTO t USING a ON true WHEN MATCHED THEN DELETE": "WRITE t",
    "START TRANSACTION ISOLATION LEVEL SERIALIZABLE": "BEGIN",
    "DELETE FROM app.t WHERE a = 1": "WRITE t",
    "TRUNCATE t": "WRITE t",
    "COPY t TO STDOUT": "READ",
    "COPY t TO '/from/here'": "READ",
    "REPLACE INTO t VALUES (1)": "WRITE t",
    "SET search_path TO app": "OTHER",
}
# Where a server's log is known to be read otherwise. It gives no event for DDL or for two-phase
# commit, and its patterns know neither nested comments, nor SQLite's triggers, nor AND CHAIN.
OTHERWISE_IN_LOGS = {
    "CREATE TABLE shifts (begin date); COMMIT": "COMMIT",
    "CREATE FUNCTION f() RETURNS void BEGIN ATOMIC END; COMMIT": "",
    "CREATE TRIGGER t AFTER INSERT ON a BEGIN DELETE FROM b; END; END": "COMMIT, COMMIT",
    "CREATE TRIGGER t INSERT ON a BEGIN SELECT CASE WHEN b THEN 1 END; END": "COMMIT",
    "PREPARE TRANSACTION 'a'; COMMIT PREPARED 'a'": "",
    "/* old: /* why */ COMMIT */ SELECT 1": "COMMIT",
    "END WORK AND CHAIN; ABORT AND CHAIN": "COMMIT, ROLLBACK",
}


@pytest.mark.parametrize(("sql", "expected"), CASES.items())
def test_commands(sql, expected):
    described = (
        " ".join(filter(None, [c.verb.name, c.savepoint, *c.tables])) for c in commands(sql)
    )
    assert ", ".join(described) == expected


def test_a_servers_log_is_read_as_the_probes_read_it(tmp_path):
    record = {"timestamp": "2026-01-01 12:00:00.000 UTC", "error_severity": "LOG"}
    lines = (
        json.dumps({**record, "pid": pid, "message": f"statement: {sql}"})
        for pid, sql in enumerate(CASES, 1)
    )
    rows = events("line, kind, entity, label", write(tmp_path / "server.json", lines))
    logged, expected = {}, {}
    for number, (sql, told) in enumerate((CASES | OTHERWISE_IN_LOGS).items(), 1):
        logged[sql] = [as_command(*row) for line, *row in rows if line == number]
        # An event names one table, and a statement that is nothing to the checker makes none.
        described = (command.lower().split()[:2] for command in told.split(", "))
        expected[sql] = [command for command in described if command not in ([], ["other"])]
    assert logged == expected


def as_command(kind, entity, savepoint):
    name = entity if kind == "write" else savepoint
    return [kind.replace("-", "_"), *(name or "").lower().replace("=", " ").split()[:1]]


@pytest.mark.parametrize("written", ["{}", "{};", "/* route='pay' */ {}"])
@pytest.mark.parametrize(
    ("sql", "may_write"),
    [
        ("SELECT pay(1)", True),
        ('SELECT app."Pay" (1)', True),
        ("SELECT * FROM app.pay(1)", True),
        ("EXECUTE pay(1)", True),
        ("EXPLAIN ANALYZE DELETE FROM t", True),
        ("SELECT count(*) FROM t", False),
        ("SELECT DISTINCT (a) FROM t", False),
        ("SELECT (1) AS a FROM t", False),
    ],
)
def test_a_hidden_write_is_suspected_however_the_query_is_written(written, sql, may_write):
    (command,) = commands(written.format(sql))
    assert command.calls_function is may_write
