"""Copies a MySQL or MariaDB database, table by table, to a new one on the same server."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from typing import Any, NamedTuple

from racekit.postgres import names
from racekit.prove.copies.mysql_sql import way_out_of_definition
from racekit.prove.copies.sources import LARGEST_GB
from racekit.prove.databases import CannotProve, Database, behind_the_scenes, quoted

# A role for Django's tests is often allowed only the databases whose names start like this.
_PREFIX = "test_"
_SESSION = (
    "SET NAMES utf8mb4",
    "SET autocommit = 1, foreign_key_checks = 0, lock_wait_timeout = 10, wait_timeout = 86400",
    # At this level, reading the user's rows does not lock them.
    "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
)
_TABLES = """
    SELECT table_name, table_type, engine, data_length + index_length, auto_increment
    FROM information_schema.tables WHERE table_schema = %s
"""
_COLUMNS = """
    SELECT table_name, column_name FROM information_schema.columns
    WHERE table_schema = %s AND COALESCE(generation_expression, '') = ''
"""
_PROGRAMS = """
    SELECT routine_type, routine_name, 0 FROM information_schema.routines WHERE routine_schema = %s
    UNION ALL
    SELECT 'TRIGGER', trigger_name, action_order FROM information_schema.triggers
    WHERE trigger_schema = %s ORDER BY 3
"""
_CHARACTERS = """
    SELECT default_character_set_name, default_collation_name FROM information_schema.schemata
    WHERE schema_name = %s
"""


class Lent(NamedTuple):
    name: str
    """The working copy, or empty for a connection that asked for no database."""
    others: frozenset[str]
    """The server's other databases, in lower case."""


def rows_of(connection: Any, sql: str, *params: object) -> list[tuple[Any, ...]]:
    """Whatever kind of cursor and of text the application has chosen."""
    with behind_the_scenes(), closing(connection.cursor()) as cursor:
        cursor.execute(sql, params or None)
        rows = [row.values() if isinstance(row, Mapping) else row for row in cursor.fetchall()]
    return [tuple(v.decode() if isinstance(v, bytes) else v for v in row) for row in rows]


class _Server:
    """It drops only the databases that this run has made, and those of killed runs."""

    def __init__(self, admin: Any) -> None:
        self._admin, self._run = admin, names.new_run()
        self._numbers = itertools.count(1)
        self._made: set[str] = set()
        self.kept: dict[str, str] = {}
        self.working: dict[str, str] = {}
        self._next_ids: dict[tuple[str, str], int] = {}
        for statement in _SESSION:
            self._ask(statement)
        # Other runs take this lock as the sign that this run is alive.
        self._ask("SELECT GET_LOCK(%s, 0)", self._run)
        for name in self.schemas():
            run = name.startswith(_PREFIX) and names.run_that_made(name.removeprefix(_PREFIX))
            if run and self._ask("SELECT IS_USED_LOCK(%s)", run) == [(None,)]:
                self._drop(name)

    def schemas(self) -> list[str]:
        return [name for (name,) in self._ask("SHOW DATABASES")]

    def lend(self, source: str) -> str:
        if source not in self.working:
            name = self.copy(self.kept.get(source, source))
            for table, *_, next_id in self._ask(_TABLES, name):
                if next_id and (used := self._next_ids.get((source, table), 0)) > next_id:
                    self._ask(f"ALTER TABLE {_q(name)}.{_q(table)} AUTO_INCREMENT = {used:d}")
            self.working[source] = name
        return self.working[source]

    def take_back(self) -> None:
        while self.working:
            source, name = self.working.popitem()
            # What the application remembers outlives a copy, so the next must not reuse an id.
            with suppress(Exception):
                for table, *_, next_id in self._ask(_TABLES, name):
                    self._next_ids[source, table] = next_id or 0
            self._drop(name)

    def close(self) -> None:
        for name in tuple(self._made):
            self._drop(name)
        with suppress(Exception):
            self._admin.close()

    def copy(self, source: str) -> str:
        tables = self._ask(_TABLES, source)
        for table, kind, engine, _, _ in tables:
            if kind != "VIEW" and engine != "InnoDB":
                raise CannotProve(f"the table {table} is {engine}, with no rollback. Use InnoDB")
        if sum(size or 0 for *_, size, _ in tables) > LARGEST_GB * 2**30:
            raise CannotProve(f"{source} has over {LARGEST_GB} GB to copy. Use a smaller one")
        name = _PREFIX + names.scratch_name(self._run, next(self._numbers))
        characters, collation = self._ask(_CHARACTERS, source)[0]
        self._made.add(name)
        try:
            self._ask(f"CREATE DATABASE {_q(name)} CHARACTER SET {characters} COLLATE {collation}")
        except Exception as error:
            raise CannotProve(
                f"racekit works only on a private copy of {source}, and could not make one: "
                f"{error}. Grant the tests' user ALL on `{_PREFIX}racekit%`.*"
            ) from None
        self._fill(name, source, {table: kind for table, kind, *_ in tables})
        return name

    def _fill(self, name: str, source: str, kinds: dict[str, str]) -> None:
        self._ask("SET sql_mode = 'NO_AUTO_VALUE_ON_ZERO'")
        # With this as the current database, a view's definition leaves its name out.
        self._ask(f"USE {_q(source)}")
        made = {table: self._ask(f"SHOW CREATE TABLE {_q(table)}")[0][1] for table in kinds}
        programs = [
            self._ask(f"SHOW CREATE {kind} {_q(program)}")[0][:3]
            for kind, program, _ in self._ask(_PROGRAMS, source, source)
        ]
        columns = self._ask(_COLUMNS, source)
        self._ask(f"USE {_q(name)}")
        others = {schema.lower() for schema in self.schemas() if schema != name}
        escaped = re.escape(source)

        def create(what: str, definition: str | None) -> None:
            if not definition:
                raise CannotProve(f"its user may not read the definition of {what}. Grant that")
            moved = re.sub(rf"(`{escaped}`|(?<![\w$`]){escaped})\.", f"{_q(name)}.", definition)
            if reason := way_out_of_definition(moved, others):
                raise CannotProve(
                    f"{what} {reason}, through which even a copy could change real rows. "
                    "Use a test database without it"
                )
            self._ask(moved)

        views = [table for table in kinds if kinds[table] == "VIEW"]
        # A table's default may draw on a sequence.
        for table in sorted(kinds.keys() - views, key=lambda table: kinds[table] != "SEQUENCE"):
            create(table, made[table])
            stored = ", ".join(_q(column) for owner, column in columns if owner == table)
            self._ask(
                f"INSERT INTO {_q(name)}.{_q(table)} ({stored}) "
                f"SELECT {stored} FROM {_q(source)}.{_q(table)}"
            )
        # After the rows, which must set off no trigger.
        for program, mode, definition in programs:
            self._ask("SET sql_mode = %s", mode)
            create(program, definition)
        self._ask("SET sql_mode = ''")
        # A view may be built on another, so each round makes those that it can.
        for _ in range(len(views)):
            for view in tuple(views):
                with suppress(self._admin.Error):
                    create(view, made[view])
                    views.remove(view)
        for view in views:
            create(view, made[view])

    def _drop(self, name: str) -> None:
        # What cannot be dropped now is abandoned, and so left to the next run.
        with suppress(Exception):
            sessions = "SELECT id FROM information_schema.processlist WHERE db = %s"
            for (session,) in self._ask(f"{sessions} AND id <> CONNECTION_ID()", name):
                with suppress(Exception):
                    self._ask(f"KILL {session:d}")
            self._ask(f"DROP DATABASE IF EXISTS {_q(name)}")
            self._made.discard(name)

    def _ask(self, sql: str, *params: object) -> list[tuple[Any, ...]]:
        return rows_of(self._admin, sql, *params)


class MysqlCopies:
    def __init__(self, exits: ExitStack) -> None:
        self._exits = exits
        self.servers: dict[tuple[Any, ...], _Server] = {}

    def holds(self, name: str) -> bool:
        return any(name in server.working.values() for server in tuple(self.servers.values()))

    def keep(self, database: Database) -> None:
        if database.connect:
            with closing(database.connect()) as connection:
                server = self._server(connection, database, on_known_server=False)
            server.kept[database.name] = server.copy(database.name)

    def lend(self, connection: Any, database: Database, *, on_known_server: bool) -> Lent:
        """For a new connection, which has so far only reached the user's server."""
        server = self._server(connection, database, on_known_server=on_known_server)
        name = database.name
        if name and not self.holds(name):
            name = server.lend(name)
        return Lent(name, frozenset(each.lower() for each in server.schemas() if each != name))

    def discard_changes(self) -> None:
        for server in self.servers.values():
            server.take_back()

    def _server(self, connection: Any, database: Database, *, on_known_server: bool) -> _Server:
        (identity,) = rows_of(connection, "SELECT @@hostname, @@port, @@datadir")
        if identity not in self.servers:
            if on_known_server:
                raise CannotProve(
                    f"a job connects to {database.name}, on a server that the test does not use. "
                    "Mock that call, or use that database earlier in the test"
                )
            if database.connect is None:
                raise CannotProve("an older MySQL connection connects again. Open a new one")
            self.servers[identity] = _Server(database.connect())
            self._exits.callback(self.servers[identity].close)
        return self.servers[identity]


def _q(identifier: str) -> str:
    return quoted(identifier, "`")
