import pytest

from racekit.probes.sql import commands


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("select 'insert; commit'", "READ"),
        ("SELECT * FROM t FOR UPDATE", "READ"),
        ('/* delete */ -- commit\n INSERT INTO app."Order" VALUES (1)', "WRITE Order"),
        ("UPDATE ONLY orders SET a = $$;commit$$", "WRITE orders"),
        ("INSERT OR REPLACE INTO `t` VALUES (E'\\';commit')", "WRITE t"),
        ("WITH a AS (DELETE FROM x RETURNING *) INSERT INTO y TABLE a", "WRITE x y"),
        ("WITH a AS (SELECT (replace(b, 'x', '')) FROM t FOR UPDATE) TABLE a", "READ"),
        ("COPY t (a) FROM STDIN", "WRITE t"),
        ("COPY (SELECT a FROM t) TO STDOUT", "READ"),
        ("CALL pay(1)", "WRITE"),
        ("CREATE TEMP TABLE t ()", "OTHER"),
        ("CREATE TRIGGER t AFTER INSERT ON a BEGIN DELETE FROM b; END; END", "WRITE, COMMIT"),
        ('begin; savepoint A; rollback work to "A"', "BEGIN, SAVEPOINT a, ROLLBACK_TO A"),
        ("RELEASE SAVEPOINT s1; ABORT;", "RELEASE s1, ROLLBACK"),
        ("  ", ""),
        ("CREATE TRIGGER t INSERT ON a BEGIN SELECT CASE WHEN b THEN 1 END; END", "WRITE"),
        ("CREATE FUNCTION f() RETURNS void BEGIN ATOMIC END; COMMIT", "WRITE, COMMIT"),
        ("CREATE TABLE shifts (begin date); COMMIT", "WRITE, COMMIT"),
        ("/* old: /* why */ COMMIT */ SELECT 1", "READ"),
        ("/* SQLite does /* not nest */ COMMIT", "COMMIT"),
        ("COMMIT AND NO CHAIN", "COMMIT"),
        ("END WORK AND CHAIN; ABORT AND CHAIN", "COMMIT, BEGIN, ROLLBACK, BEGIN"),
        ("PREPARE TRANSACTION 'a'; COMMIT PREPARED 'a'", "PREPARE, COMMIT"),
        ("PREPARE pay AS DELETE FROM t", "OTHER"),
        ("TRUNCATE TABLE a, ONLY app.b RESTART IDENTITY", "WRITE a b"),
        ("COPY (DELETE FROM t RETURNING a) TO STDOUT", "WRITE t"),
        ("WITH a AS (TABLE b) MERGE INTO t USING a ON true WHEN MATCHED THEN DELETE", "WRITE t"),
    ],
)
def test_commands(sql, expected):
    described = (
        " ".join(filter(None, [c.verb.name, c.savepoint, *c.tables])) for c in commands(sql)
    )
    assert ", ".join(described) == expected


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
