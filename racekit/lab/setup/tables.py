"""Creates a scenario's tables, and puts their rows back before each schedule."""

from __future__ import annotations

from typing import Any

import psycopg
from psycopg import Connection
from psycopg.sql import SQL, Composable, Identifier, Literal

from racekit.lab.scenario import ScriptError
from racekit.lab.scripts import Script
from racekit.lab.strategies.base import Strategy

_TABLES = """
    SELECT relname,
           array(SELECT attname::text FROM pg_attribute
                 WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = ''),
           array(SELECT tgname::text FROM pg_trigger
                 WHERE tgrelid = c.oid AND NOT tgisinternal AND tgenabled = 'O')
    FROM pg_class c WHERE relnamespace = current_schema()::regnamespace AND relkind = 'r'
    ORDER BY oid
"""
_TABLE_NAMES = """
    SELECT relname FROM pg_class
    WHERE relnamespace = current_schema()::regnamespace AND relkind IN ('r', 'p')
"""
_SEQUENCES = """
    SELECT relname FROM pg_class
    WHERE relnamespace = current_schema()::regnamespace AND relkind = 'S'
"""
_STRAYS = """
    SELECT oid::regclass::text FROM pg_class c
    WHERE relkind IN ('r', 'p', 'S') AND relpersistence <> 't'
      AND relnamespace NOT IN (current_schema()::regnamespace, 'pg_catalog'::regnamespace,
                               'information_schema'::regnamespace)
      AND NOT EXISTS (SELECT FROM pg_depend WHERE objid = c.oid AND deptype = 'e')
    ORDER BY relkind = 'S', oid LIMIT 1
"""
RESET = b"SELECT racekit_reset()"


def create(connection: Connection[Any], script: Script, schema: str) -> None:
    """Run the script's setup in an emptied schema."""
    empty(connection)
    try:
        connection.execute("\n;".join(map(str, script.scenario.setup)).encode())
    except psycopg.Error as error:
        raise ScriptError(f"{script.path.name}: the setup SQL failed: {error}") from None
    connection.commit()
    if connection.execute("SELECT current_schema()").fetchone() != (schema,):
        raise ScriptError(f"{script.path.name}: the setup SQL must leave search_path alone.")


def refuse_strays(connection: Connection[Any], script: Script) -> None:
    """Refuse tables in other schemas. They are not reset, so rows would leak between schedules."""
    for (name,) in connection.execute(_STRAYS).fetchall():
        raise ScriptError(
            f"{script.path.name}: the setup SQL creates {name}, but only tables with plain names "
            "are reset between schedules. Leave out the schema, here and in the queries."
        )


def empty(connection: Connection[Any]) -> None:
    """Drop what is in the schema. The schema stays, since its name marks it as racekit's."""
    connection.execute("""
        DO $$ DECLARE object record; BEGIN LOOP
            SELECT type, identity INTO object
            FROM pg_depend, pg_identify_object(classid, objid, 0)
            WHERE refclassid = 'pg_namespace'::regclass
              AND refobjid = current_schema()::regnamespace
            ORDER BY type <> 'extension', type <> 'table' LIMIT 1;
            EXIT WHEN NOT FOUND;
            EXECUTE format('DROP %s %s CASCADE', CASE object.type
                WHEN 'statistics object' THEN 'statistics' ELSE object.type END, object.identity);
        END LOOP; END $$
    """)


def remember(connection: Connection[Any]) -> None:
    """Define `racekit_reset()`. DELETE and INSERT are several times faster than TRUNCATE."""
    disable: list[Composable] = []
    enable: list[Composable] = []
    deletes: list[Composable] = []
    inserts: list[Composable] = []
    for number, (name, columns, triggers) in enumerate(connection.execute(_TABLES).fetchall()):
        table, copy = Identifier(name), Identifier(f"racekit_rows_{number}")
        fields = SQL(", ").join(map(Identifier, columns))
        for trigger in map(Identifier, triggers):
            disable.append(SQL("ALTER TABLE {} DISABLE TRIGGER {}").format(table, trigger))
            enable.append(SQL("ALTER TABLE {} ENABLE TRIGGER {}").format(table, trigger))
        deletes.append(SQL("DELETE FROM ONLY {}").format(table))
        save = SQL("CREATE TABLE {} AS SELECT {} FROM ONLY {}").format(copy, fields, table)
        if connection.execute(save).rowcount:
            restore = SQL("INSERT INTO {} ({}) OVERRIDING SYSTEM VALUE TABLE {}")
            inserts.append(restore.format(table, fields, copy))
    steps = [*disable, *_together(deletes), *_together(inserts)]
    if enable:
        # A table cannot be altered while checks of deferred constraints are pending.
        steps += [SQL("SET CONSTRAINTS ALL IMMEDIATE"), *enable]
    for (name,) in connection.execute(_SEQUENCES).fetchall():
        position = SQL("SELECT last_value, is_called FROM {}").format(Identifier(name))
        for value, called in connection.execute(position):
            quoted = Identifier(name).as_string(connection)
            steps.append(SQL("PERFORM setval({}, {}, {})").format(quoted, value, called))
    body = SQL("BEGIN {}; END").format(SQL("; ").join(steps or [SQL("NULL")]))
    define = SQL("CREATE FUNCTION racekit_reset() RETURNS void LANGUAGE plpgsql AS {}")
    connection.execute(define.format(Literal(body.as_string(connection))))


def clearing(connection: Connection[Any], script: Script, strategy: Strategy) -> bytes:
    """The SQL that empties a strategy's tables."""
    for name in strategy.tables:
        if not connection.execute(f"{_TABLE_NAMES} AND relname = %s", [name]).rowcount:
            raise ScriptError(
                f"{script.path.name}: the strategy {strategy.name} names {name!r} in tables, and "
                "there is no such table. Create it in install, or correct the name."
            )
    deletes = [SQL("DELETE FROM {}").format(Identifier(name)) for name in strategy.tables]
    return b"".join(write.as_bytes(connection) + b"; " for write in _together([*deletes]))


def _together(writes: list[Composable]) -> list[Composable]:
    """Join the writes into one statement, so that foreign keys are checked only at its end."""
    if len(writes) < 2:
        return writes
    named = (SQL("{} AS ({})").format(Identifier(f"w{n}"), w) for n, w in enumerate(writes[1:]))
    return [SQL("WITH {} {}").format(SQL(", ").join(named), writes[0])]
