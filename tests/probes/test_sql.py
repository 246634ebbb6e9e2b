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
    ],
)
def test_commands(sql, expected):
    described = (
        " ".join(filter(None, [c.verb.name, c.savepoint, *c.tables])) for c in commands(sql)
    )
    assert ", ".join(described) == expected
