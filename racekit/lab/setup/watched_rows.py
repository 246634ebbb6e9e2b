"""Reads the rows that a scenario declares, and hears of writes to them.

A trigger reports each such write as a notice on the writer's own connection. That costs no
round trip, takes no lock, and works whatever SQL made the write.
"""

from __future__ import annotations

import itertools
import json
from enum import Enum
from typing import Any, NamedTuple

import psycopg
from psycopg import Connection
from psycopg.pq import ExecStatus
from psycopg.sql import SQL, Composable, Composed, Identifier, Literal

from racekit.lab.scenario import MISSING, PRESENT, Change, DeclaredJob, Row, ScriptError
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
                MESSAGE = json_build_array({number}, coalesce(NEW.{key}, OLD.{key})::text, becomes);
        END IF;
        RETURN NULL;
    END
"""


class Watch:
    """One declaration, as SQL that names the state of a row: `status=paid`, `missing`."""

    def __init__(self, declared: Change | Row, number: int, connection: Connection[Any]) -> None:
        self.declared, self.table = declared, declared.table
        table, key = Identifier(declared.table), Identifier(declared.key)
        state = self._state("t")
        self._select = SQL("SELECT {} FROM {} t WHERE {} = ").format(state, table, key)
        one = self._select + SQL("$1")
        self._all = SQL("SELECT {}::text, {} FROM {} t").format(key, state, table)
        self._one, self._observer = one.as_bytes(connection), connection
        self._prepared = f"racekit_look_{next(_serials)}".encode()
        connection.execute(self._all + SQL(" LIMIT 0"))
        self.needed = self._needed(connection)
        spell = SQL("SELECT CAST($1 AS {})::text").format(self._type(connection, declared.key))
        self._spell = spell.as_bytes(connection)
        self._spellings: dict[str, str] = {}
        body = SQL(_BODY).format(
            old=self._state("OLD"), new=self._state("NEW"), code=NOTICE_CODE, number=number, key=key
        )
        name = Identifier(f"racekit_watch_{number}")
        source = Literal(body.as_string(connection))
        connection.execute(SQL(_TRIGGER).format(name=name, body=source, table=table))
        connection.pgconn.prepare(self._prepared, self._one)

    def query(self, key: str) -> Composed:
        """The SQL for a row's state. It has no parameters, so psycopg leaves any % in it alone."""
        return self._select + Literal(key)

    def spell(self, key: object) -> str:
        """The key as the server prints it, which is how writes name their row."""
        text = str(key.value if isinstance(key, Enum) else key)
        if text not in self._spellings:
            with self._observer.lock:
                result = self._observer.pgconn.exec_params(self._spell, [text.encode()])
            # A key that does not fit the column gets its message from `states`.
            spelled = result.get_value(0, 0) if result.ntuples else None
            self._spellings[text] = spelled.decode() if spelled else text
        return self._spellings[text]

    def entity(self, key: str) -> str:
        return f"{self.table}={key}"

    def states(self, connection: Connection[Any], key: str) -> list[str]:
        """The states of the key's rows. libpq is asked directly, so no probe sees the query."""
        if connection is self._observer:
            result = connection.pgconn.exec_prepared(self._prepared, [key.encode()])
        else:
            result = connection.pgconn.exec_params(self._one, [key.encode()])
        if result.status != ExecStatus.TUPLES_OK:
            raise ScriptError(
                f"cannot look up {self.declared.key} = {key!r} in {self.table}. A job's first "
                f"argument is that key. {result.get_error_message().splitlines()[0]}"
            )
        return [(result.get_value(row, 0) or b"").decode() for row in range(result.ntuples)]

    def state(self, connection: Connection[Any], key: str) -> str:
        return self.combine(self.states(connection, key))

    def combine(self, states: list[str]) -> str:
        """A key that is not unique has the needed state when any of its rows has."""
        return self.needed if self.needed in states else min(states, default=MISSING)

    def snapshot(self, connection: Connection[Any]) -> dict[str, str]:
        rows: dict[str, list[str]] = {}
        for key, state in connection.execute(self._all):
            rows.setdefault(key, []).append(state)
        return {key: self.combine(states) for key, states in rows.items()}

    def _state(self, row: str) -> Composable:
        declared, alias = self.declared, SQL(row)
        if isinstance(declared, Row):
            tests: list[Composable] = [
                SQL("{}.{} IS NOT DISTINCT FROM {}").format(alias, Identifier(column), value)
                for column, value in declared.values.items()
            ]
            matches = SQL(" AND ").join(tests or [SQL("true")])
            return SQL("CASE WHEN {} THEN {} ELSE {} END").format(matches, PRESENT, MISSING)
        if declared.column is None:
            return Literal(PRESENT)
        value = SQL("{}.{}").format(alias, Identifier(declared.column))
        return SQL("{} || coalesce({}::text, 'NULL')").format(f"{declared.column}=", value)

    def _needed(self, connection: Connection[Any]) -> str:
        declared = self.declared
        if isinstance(declared, Row) or declared.column is None:
            return MISSING if isinstance(declared, Change) and declared.deleted else PRESENT
        # Through the column's type, so that 80 and 80.00 are one state.
        type_name = self._type(connection, declared.column)
        spell = SQL("SELECT {} FROM (SELECT CAST({} AS {}) AS {}) t").format(
            self._state("t"), declared.to, type_name, Identifier(declared.column)
        )
        return str(connection.execute(spell).fetchall()[0][0])

    def _type(self, connection: Connection[Any], column: str) -> SQL:
        (name,) = connection.execute(
            "SELECT format_type(atttypid, atttypmod) FROM pg_attribute "
            "WHERE attrelid = quote_ident(%s)::regclass AND attname = %s",
            [self.table, column],
        ).fetchall()[0]
        return SQL(name)


class RowWrite(NamedTuple):
    watch: Watch
    key: str
    state: str


class Watches:
    def __init__(self, script: Script, connection: Connection[Any]) -> None:
        self._all: list[Watch] = []
        self.changes: dict[DeclaredJob, Watch] = {}
        self.rows: dict[Row, Watch] = {}
        for job in script.scenario.jobs.values():
            try:
                same = (watch for watch in self.changes.values() if watch.declared == job.change)
                self.changes[job] = next(same, None) or self._add(job.change, connection)
                for effect in job.effects:
                    if isinstance(effect, Row):
                        self.rows[effect] = self._add(effect, connection)
            except psycopg.Error as error:
                raise ScriptError(
                    f"{script.path.name}: the depends_on or effects of {job.name} do not fit the "
                    f"tables: {error.diag.message_primary or error}"
                ) from None

    def read_notice(self, message: str) -> RowWrite:
        number, key, state = json.loads(message)
        return RowWrite(self._all[number], key, state)

    def _add(self, declared: Change | Row, connection: Connection[Any]) -> Watch:
        self._all.append(Watch(declared, len(self._all), connection))
        return self._all[-1]
