"""Puts the rows of a scenario's tables back before each schedule."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from psycopg import Connection
from psycopg.rows import class_row
from psycopg.sql import SQL, Composable, Identifier, Literal

from racekit.lab.scenario import ScriptError
from racekit.lab.scripts import Script
from racekit.lab.strategies.base import Strategy
from racekit.postgres.server import Scratch

_SCHEMAS = "SELECT nspname FROM pg_namespace WHERE nspname !~ '^(pg_|information_schema$)'"
_EMPTY = """
    DO $$ DECLARE object record; BEGIN LOOP
        SELECT type, identity INTO object
        FROM pg_depend, pg_identify_object(classid, objid, 0)
        WHERE refclassid = 'pg_namespace'::regclass
          AND refobjid IN (SELECT oid FROM pg_namespace WHERE nspname = ANY ({}))
          AND type <> 'default acl'
        ORDER BY type <> 'extension', type <> 'table' LIMIT 1;
        EXIT WHEN NOT FOUND;
        EXECUTE format('DROP %s %s CASCADE', CASE object.type
            WHEN 'statistics object' THEN 'statistics' ELSE object.type END, object.identity);
        COMMIT;
    END LOOP; END $$
"""
_SEQUENCES = """
    SELECT c.oid::bigint, nspname, relname
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind = 'S' AND nspname = ANY (%s) AND pg_has_role(relowner, 'USAGE')
"""
_REWIND = """
    PERFORM setval(sequence, value, called) FROM racekit_sequences
    WHERE pg_sequence_last_value(sequence) IS DISTINCT FROM CASE WHEN called THEN value END
"""
# The table has no index, so that writers never wait for each other.
_NOTING = """
    CREATE TABLE racekit_written (relation oid);
    CREATE FUNCTION racekit_note_write() RETURNS trigger LANGUAGE plpgsql
    SECURITY DEFINER SET search_path FROM CURRENT
    AS 'BEGIN INSERT INTO racekit_written VALUES (TG_RELID); RETURN NULL; END'
"""
_NOTE_WRITES = """
    CREATE TRIGGER racekit_watch_writes AFTER INSERT OR UPDATE OR DELETE OR TRUNCATE ON {0}
    EXECUTE FUNCTION racekit_note_write();
    ALTER TABLE ONLY {0} ENABLE ALWAYS TRIGGER racekit_watch_writes
"""
_FEW_TABLES = 12
_TABLES_IN_A_TRANSACTION = 200
RESET = b"SELECT racekit_reset()"


def schemas_of(connection: Connection[Any], scratch: Scratch) -> list[str]:
    """Those that are the scenario's: all of racekit's own database, or else only the scratch."""
    if scratch.shared:
        return [scratch.schema]
    return [name for (name,) in connection.execute(_SCHEMAS)]


def empty(connection: Connection[Any], scratch: Scratch) -> None:
    """Drop what is in the schemas. They stay, since the name of one marks it as racekit's."""
    connection.execute(SQL(_EMPTY).format(schemas_of(connection, scratch)))


@dataclass(frozen=True)
class _Table:
    """A row of tables.sql."""

    oid: int
    path: list[str]
    label: str
    stores_rows: bool
    filled: bool
    columns: list[str]
    reactions: list[list[str]]
    """Its triggers and rules: which of the two, the name, and A if it is enabled always."""
    reacts_to_statements: bool
    parts: list[int]
    """Its partitions, and the tables that inherit from it."""
    referrers: list[int]

    @property
    def name(self) -> Identifier:
        return Identifier(*self.path)

    @property
    def copy(self) -> Identifier:
        return Identifier(f"racekit_rows_{self.oid}")

    @property
    def fields(self) -> Composable:
        return SQL(", ").join(map(Identifier, self.columns))


class Tables:
    """Remembers the rows after the set-up, and defines `racekit_reset()`, which restores them.

    Of many tables, it restores only those that some schedule has written. A trigger on each of
    the tables notes a write, whatever SQL made it.
    """

    def __init__(self, connection: Connection[Any], schemas: Sequence[str]) -> None:
        self._connection = connection
        query = files(__package__).joinpath("tables.sql").read_text("utf-8")
        found = connection.cursor(row_factory=class_row(_Table))
        self._all = {table.oid: table for table in found.execute(query, {"schemas": schemas})}
        self.filled = {table.label for table in self._all.values() if table.filled}
        """The tables that the set-up left rows in, named as in SQL."""
        self._noting = len(self._all) > _FEW_TABLES
        self._written = set() if self._noting else set(self._all)
        self._remember_sequences(schemas)
        self._run(
            SQL("CREATE TABLE {} AS SELECT {} FROM ONLY {}").format(t.copy, t.fields, t.name)
            for t in self._all.values()
            if t.filled
        )
        if self._noting:
            connection.execute(_NOTING)
            self._run(SQL(_NOTE_WRITES).format(table.name) for table in self._all.values())
        self._define_reset()

    def in_use(self) -> list[str]:
        """The tables whose rows can differ from those of the set-up, named as in SQL."""
        self.catch_up()
        return [table.label for table in self._restored()]

    def catch_up(self) -> None:
        """Have the reset cover the tables that were first written since the last call."""
        if not self._noting:
            return
        noted = self._connection.execute("DELETE FROM racekit_written RETURNING relation::bigint")
        if new := {oid for (oid,) in noted} - self._written:
            self._cover(new)
            self._define_reset()

    def _cover(self, oids: set[int]) -> None:
        """Add these tables, and those that would notice their rows being deleted."""
        waiting = list(oids)
        while waiting:
            if (oid := waiting.pop()) in self._written or oid not in self._all:
                continue
            self._written.add(oid)
            table = self._all[oid]
            referrers = (self._all[other] for other in table.referrers if other in self._all)
            waiting += table.parts
            waiting += [t.oid for t in referrers if t.filled or t.parts or t.reacts_to_statements]

    def _restored(self) -> list[_Table]:
        return [t for t in map(self._all.__getitem__, sorted(self._written)) if t.stores_rows]

    def _remember_sequences(self, schemas: Sequence[str]) -> None:
        connection = self._connection
        connection.execute(
            "CREATE TABLE racekit_sequences (sequence oid, value bigint, called boolean)"
        )
        save = SQL("INSERT INTO racekit_sequences SELECT {}, last_value, is_called FROM {}")
        sequences = connection.execute(_SEQUENCES, [schemas]).fetchall()
        self._run(save.format(oid, Identifier(*path)) for oid, *path in sequences)

    def _define_reset(self) -> None:
        """DELETE and INSERT are several times faster than TRUNCATE."""
        disable: list[Composable] = []
        enable: list[Composable] = []
        for table in map(self._all.__getitem__, sorted(self._written)):
            for kind, name, when in table.reactions:
                alter, what = SQL("ALTER TABLE ONLY {} {} {} {}"), (SQL(kind), Identifier(name))
                verb = "ENABLE ALWAYS" if when == "A" else "ENABLE"
                disable.append(alter.format(table.name, SQL("DISABLE"), *what))
                enable.append(alter.format(table.name, SQL(verb), *what))
        tables = self._restored()
        restore = SQL("INSERT INTO {} {} OVERRIDING SYSTEM VALUE TABLE {}")
        steps = [
            *disable,
            *_together([SQL("DELETE FROM ONLY {}").format(table.name) for table in tables]),
            *_together(
                [
                    restore.format(t.name, SQL("({})").format(t.fields), t.copy)
                    for t in tables
                    if t.filled
                ]
            ),
        ]
        if enable:
            # A table cannot be altered while checks of deferred constraints are pending.
            steps += [SQL("SET CONSTRAINTS ALL IMMEDIATE"), *enable]
        if self._noting:
            steps.append(SQL("DELETE FROM racekit_written"))
        body = SQL("BEGIN {}; END").format(SQL("; ").join([*steps, SQL(_REWIND)]))
        define = "CREATE OR REPLACE FUNCTION racekit_reset() RETURNS void LANGUAGE plpgsql AS {}"
        self._connection.execute(SQL(define).format(Literal(body.as_string(self._connection))))

    def _run(self, statements: Iterable[Composable]) -> None:
        waiting, size = list(statements), _TABLES_IN_A_TRANSACTION
        for start in range(0, len(waiting), size):
            self._connection.execute(SQL("; ").join(waiting[start : start + size]))


def clearing(connection: Connection[Any], script: Script, strategy: Strategy) -> bytes:
    """The SQL that empties a strategy's tables."""
    for name in strategy.tables:
        if connection.execute("SELECT to_regclass(quote_ident(%s))", [name]).fetchone() == (None,):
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
