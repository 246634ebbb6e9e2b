"""Reads the rows that a scenario declares, and hears of writes to them.

A trigger reports each such write as a notice on the writer's own connection. That costs no
round trip, takes no lock, and works whatever SQL made the write.
"""

from __future__ import annotations

import itertools
import json
from collections.abc import Sequence
from enum import Enum
from typing import Any, NamedTuple

import psycopg
from psycopg import Connection
from psycopg.pq import ExecStatus
from psycopg.sql import SQL, Composable, Composed, Identifier, Literal
from psycopg.types.json import Jsonb

from racekit.lab.scenario import ANYTHING, MISSING, PRESENT, Change, DeclaredJob, Row, ScriptError
from racekit.lab.scripts import Script

NOTICE_CODE = "RK000"
MUTE = b"SET racekit.muted = on; SET client_min_messages = error"
_serials = itertools.count()

_TRIGGER = """
    CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS {body};
    CREATE TRIGGER {name} AFTER INSERT OR UPDATE OR DELETE ON {table}
    FOR EACH ROW EXECUTE FUNCTION {name}()
"""
# INFO reaches the client whatever client_min_messages is.
_BODY = """
    DECLARE
        was text := CASE TG_OP WHEN 'INSERT' THEN 'missing' ELSE {old} END;
        becomes text := CASE TG_OP WHEN 'DELETE' THEN 'missing' ELSE {new} END;
    BEGIN
        IF was <> becomes AND current_setting('racekit.muted', true) IS DISTINCT FROM 'on' THEN
            RAISE INFO USING ERRCODE = {code},
                MESSAGE = json_build_array(
                    {number}, CASE TG_OP WHEN 'DELETE' THEN {old_key} ELSE {new_key} END, becomes);
        END IF;
        RETURN NULL;
    END
"""
_COLUMNS = """
    SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute
    WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""
_JSON = ("json", "jsonb")
_AND = " and "


class Watch:
    """One declaration, as SQL that names the state of a row: `status=paid`, `missing`.

    A row is named by its key as the server prints it: `7`, or `(1,2)` for two columns.
    """

    def __init__(self, declared: Change | Row, number: int, connection: Connection[Any]) -> None:
        self.declared, self._observer = declared, connection
        self.may_have_copies = False
        path = _table_path(declared.table, connection)
        self.table, self._table = path[-1], Identifier(*path)
        self._types = dict(connection.execute(_COLUMNS, [self._table.as_string()]).fetchall())
        self._first_values = self._read_first_values()
        self.needed = self._needed()
        self._select = SQL("SELECT {} ").format(self._state("t"))
        self._all = SQL("SELECT {}, {} FROM {} t").format(
            self._key("t"), self._state("t"), self._table
        )
        marks = [SQL(f"${n + 1}") for n in range(len(declared.keys))]
        self._one = (self._select + self._source(marks)).as_bytes(connection)
        casts = (
            SQL("CAST({} AS {}) AS {}").format(mark, self._type(column), Identifier(column))
            for mark, column in zip(marks, declared.keys, strict=True)
        )
        spell = SQL("SELECT {} FROM (SELECT {}) t").format(self._key("t"), SQL(", ").join(casts))
        self._spell = spell.as_bytes(connection)
        self._spellings: dict[tuple[str, ...], str] = {}
        self._values: dict[str, tuple[str, ...]] = {}
        self._at_first = self._states_by_key(connection)
        body = SQL(_BODY).format(
            old=self._state("OLD"),
            new=self._state("NEW"),
            old_key=self._key("OLD"),
            new_key=self._key("NEW"),
            code=NOTICE_CODE,
            number=number,
        )
        name = Identifier(f"racekit_watch_{number}")
        source = Literal(body.as_string(connection))
        connection.execute(SQL(_TRIGGER).format(name=name, body=source, table=self._table))
        self._prepared = f"racekit_look_{next(_serials)}".encode()
        connection.pgconn.prepare(self._prepared, self._one)

    def source(self, key: str) -> Composed:
        """The FROM and WHERE that find a row. They have no parameters, so a % is left alone."""
        return self._source([Literal(value) for value in self._values[key]])

    def query(self, key: str) -> Composed:
        """The SQL for a row's state."""
        return self._select + self.source(key)

    def spell(self, args: Sequence[object]) -> str:
        """The key in a job's arguments as the server prints it, as writes name their row."""
        declared = self.declared
        start = declared.argument - 1 if isinstance(declared, Change) else 0
        given = args[start : start + len(declared.keys)]
        if len(given) < len(declared.keys):
            raise ScriptError(
                f"the key of {declared.table} is {', '.join(declared.keys)}, so the job needs "
                f"{start + len(declared.keys)} arguments, and got {len(args)}. Pass each by itself."
            )
        texts = tuple(str(value.value if isinstance(value, Enum) else value) for value in given)
        if texts not in self._spellings:
            with self._observer.lock:
                result = self._observer.pgconn.exec_params(self._spell, [t.encode() for t in texts])
            # A key that does not fit the column gets its message from `states`.
            spelled = result.get_value(0, 0) if result.ntuples else None
            key = spelled.decode() if spelled else ", ".join(texts)
            if isinstance(declared, Change):
                self.only(key, self._at_first.get(key, []))
            self._spellings[texts], self._values[key] = key, texts
        return self._spellings[texts]

    def entity(self, key: str) -> str:
        return f"{self.declared.table}={key}"

    def states(self, connection: Connection[Any], key: str) -> list[str]:
        """The states of the key's rows. libpq is asked directly, so no probe sees the query."""
        values = [value.encode() for value in self._values[key]]
        if connection is self._observer:
            result = connection.pgconn.exec_prepared(self._prepared, values)
        else:
            result = connection.pgconn.exec_params(self._one, values)
        if result.status != ExecStatus.TUPLES_OK:
            raise ScriptError(
                f"cannot look up {', '.join(self.declared.keys)} = {key!r} in "
                f"{self.declared.table}. A job's first argument is that key. "
                f"{result.get_error_message().splitlines()[0]}"
            )
        states = [(result.get_value(row, 0) or b"").decode() for row in range(result.ntuples)]
        # An effect's table may have other rows with the key, unless one can pass for the effect.
        if isinstance(self.declared, Row) and PRESENT in self._at_first.get(key, ()):
            self.only(key, states)
        return states

    def state(self, connection: Connection[Any], key: str) -> str:
        return self.only(key, self.states(connection, key))

    def only(self, key: str, states: list[str]) -> str:
        """The state of the key's one row. Of two rows, one could hide harm to the other."""
        copies = len(set(states)) == 1 and len(self._at_first.get(key, ())) < 2
        if len(states) > 1 and not (copies and self.may_have_copies):
            raise ScriptError(
                f"the key {', '.join(self.declared.keys)} = {key} matches {len(states)} rows of "
                f"{self.declared.table}, and must single out one. Name all its columns, as in "
                'key=("plan_id", "seat"), and pass them as the first arguments of the job.'
            )
        return states[0] if states else MISSING

    def holds_at_first(self, key: str) -> bool:
        return self._at_first.get(key, [MISSING]) == [self.needed]

    def snapshot(self, connection: Connection[Any]) -> dict[str, str]:
        return {key: states[0] for key, states in self._states_by_key(connection).items()}

    def _states_by_key(self, connection: Connection[Any]) -> dict[str, list[str]]:
        rows: dict[str, list[str]] = {}
        for key, state in connection.execute(self._all):
            rows.setdefault(key, []).append(state)
        return rows

    def _source(self, values: Sequence[Composable]) -> Composed:
        tests = (
            SQL("{} = {}").format(Identifier(column), value)
            for column, value in zip(self.declared.keys, values, strict=True)
        )
        return SQL("FROM {} t WHERE {}").format(self._table, SQL(" AND ").join(tests))

    def _key(self, row: str) -> Composed:
        columns = [self._column(row, column) for column in self.declared.keys]
        return SQL("({})::text").format(SQL(", ").join(columns))

    def _state(self, row: str) -> Composable:
        declared = self.declared
        if isinstance(declared, Row):
            tests: list[Composable] = [
                SQL("{} IS NOT DISTINCT FROM {}").format(
                    self._column(row, column), self._value(column, value)
                )
                for column, value in declared.values.items()
            ]
            matches = SQL(" AND ").join(tests or [SQL("true")])
            return SQL("CASE WHEN {} THEN {} ELSE {} END").format(matches, PRESENT, MISSING)
        if declared.column is None:
            return Literal(PRESENT)
        shown = self._shown(row, declared.column)
        if self._first_values is None:
            return shown
        return SQL("CASE WHEN {0} = {1}::jsonb ->> {2} THEN {0} ELSE {3} END").format(
            shown, self._first_values, self._key(row), self.needed
        )

    def _shown(self, row: str, column: str) -> Composed:
        return SQL("{} || coalesce({}::text, 'NULL')").format(
            f"{column}=", self._column(row, column)
        )

    def _read_first_values(self) -> str | None:
        """For a change to any value: each row's state after the set-up, by key, as JSON."""
        declared = self.declared
        if isinstance(declared, Row) or declared.column is None or declared.to is not ANYTHING:
            return None
        query = SQL("SELECT {}, {} FROM {} t").format(
            self._key("t"), self._shown("t", declared.column), self._table
        )
        return json.dumps(dict(self._observer.execute(query).fetchall()))

    def _needed(self) -> str:
        declared = self.declared
        if isinstance(declared, Row) or declared.column is None:
            return MISSING if isinstance(declared, Change) and declared.deleted else PRESENT
        if declared.to is ANYTHING:
            return f"{declared.column}=(changed)"
        # Through the column's type, so that 80 and 80.00 are one state.
        spell = SQL("SELECT {} FROM (SELECT CAST({} AS {}) AS {}) t").format(
            self._shown("t", declared.column),
            self._value(declared.column, declared.to),
            self._type(declared.column),
            Identifier(declared.column),
        )
        return str(self._observer.execute(spell).fetchall()[0][0])

    def _column(self, row: str, column: str) -> Composed:
        self._type(column)
        # json keeps its spacing and has no equality, so it is compared as jsonb.
        cast = "::jsonb" if self._types[column] == "json" else ""
        return SQL("{}.{}{}").format(SQL(row), Identifier(column), SQL(cast))

    def _value(self, column: str, value: object) -> Literal:
        if self._types.get(column) in _JSON and isinstance(value, dict | list | int | float):
            return Literal(Jsonb(value))
        return Literal(value)

    def _type(self, column: str) -> SQL:
        if column not in self._types:
            raise ScriptError(
                f'{self.declared.table} has no column "{column}". It has {", ".join(self._types)}.'
            )
        return SQL(self._types[column])


def _table_path(name: str, connection: Connection[Any]) -> list[str]:
    """A dot sets a schema apart, unless a table has it in its own name."""
    found = connection.execute("SELECT to_regclass(quote_ident(%s))", [name]).fetchone()
    return name.split(".", 1) if found == (None,) else [name]


class Dependency:
    """All the changes that one job depends on. Its key and its state join those of its rows."""

    def __init__(self, watches: Sequence[Watch]) -> None:
        self.watches = watches
        self.needed = _AND.join(watch.needed for watch in watches)
        self.tables = {watch.table for watch in watches}
        self._rows: dict[str, list[tuple[Watch, str]]] = {}

    def spell(self, args: Sequence[object]) -> str:
        rows = [(watch, watch.spell(args)) for watch in self.watches]
        key = _AND.join(key for _, key in rows)
        self._rows[key] = rows
        return key

    def rows(self, key: str) -> list[tuple[Watch, str]]:
        """Each row that the key stands for, named as a `RowWrite` names it."""
        return self._rows[key]

    def entity(self, key: str) -> str:
        return _AND.join(dict.fromkeys(watch.entity(part) for watch, part in self.rows(key)))

    def state(self, connection: Connection[Any], key: str) -> str:
        return self.join([watch.state(connection, part) for watch, part in self.rows(key)])

    @staticmethod
    def join(states: Sequence[str]) -> str:
        return _AND.join(states)


class RowWrite(NamedTuple):
    watch: Watch
    key: str
    state: str


class Watches:
    def __init__(self, script: Script, connection: Connection[Any]) -> None:
        self._all: list[Watch] = []
        self.changes: dict[DeclaredJob, Dependency] = {}
        self.rows: dict[Row, Watch] = {}
        for job in script.scenario.jobs.values():
            try:
                self.changes[job] = Dependency([self._watch(c, connection) for c in job.changes])
                for effect in job.effects:
                    if isinstance(effect, Row):
                        self.rows[effect] = self._watch(effect, connection)
            # A TypeError is a value that cannot be written as JSON.
            except (psycopg.Error, ScriptError, TypeError) as error:
                said = error.diag.message_primary if isinstance(error, psycopg.Error) else None
                raise ScriptError(
                    f"{script.path.name}: the depends_on or effects of {job.name} do not fit the "
                    f"tables: {said or error}"
                ) from None

    def allow_copies(self) -> None:
        """The keys have proved right. A second row is now the work of a repeat, and no mistake."""
        for watch in self._all:
            watch.may_have_copies = True

    def read_notice(self, message: str) -> RowWrite:
        number, key, state = json.loads(message)
        return RowWrite(self._all[number], key, state)

    def _watch(self, declared: Change | Row, connection: Connection[Any]) -> Watch:
        for watch in self._all:
            if watch.declared == declared:
                return watch
        self._all.append(Watch(declared, len(self._all), connection))
        return self._all[-1]
