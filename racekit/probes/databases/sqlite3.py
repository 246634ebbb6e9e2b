"""sqlite3, through connection and cursor factories."""

from __future__ import annotations

import gc
import sqlite3
import sys
from collections.abc import Callable
from contextlib import closing
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any

from racekit.probes import layers, questions
from racekit.probes.databases import factories
from racekit.probes.links import SQLITE, Link, Statement, Status
from racekit.probes.patches import Function, Patches, replace_everywhere
from racekit.probes.sql import Verb, commands
from racekit.probes.transactions import Outcome

_HAS_AUTOCOMMIT = hasattr(sqlite3.Connection, "autocommit")

_Connection = type("Connection", (sqlite3.Connection,), {"__module__": "sqlite3"})
_Cursor = type("Cursor", (sqlite3.Cursor,), {"__module__": "sqlite3"})
_FACTORY_POSITION = 5

stays_plain: ContextVar[bool] = ContextVar("racekit_plain_sqlite", default=False)
"""Set while a connection is opened that another probe speaks for."""


class SqliteLink(factories.DriverLink):
    library = "sqlite3"

    def __init__(self, connection: Any) -> None:
        super().__init__(connection, SQLITE)
        self._used = False
        self.runs_callbacks = True
        """False under aiosqlite, whose probe runs them on the event loop."""

    def status(self) -> Status:
        connection = self._connection()
        try:
            if connection is None or not connection.in_transaction:
                return Status.IDLE
        except sqlite3.ProgrammingError:
            return Status.IDLE
        # autocommit=False begins again at every commit: count that from its first statement.
        return Status.OPEN if self._used or autocommit(connection) is not False else Status.IDLE

    def run_callbacks(self) -> None:
        if self.runs_callbacks:
            super().run_callbacks()

    def after(self, statement: Statement, rows: int = -1) -> None:
        # Only a commit or a rollback comes without a cursor.
        self._used = statement.cursor is not None or statement.error is not None
        super().after(statement, rows)

    def release(self, name: str) -> None:
        super().release(name)
        # A savepoint outside any transaction starts one, and releasing it is the commit.
        outermost = (level := self.level) and not level.parent and not level.origin.explicit
        if outermost and self.status() is Status.IDLE:
            self.end(Outcome.COMMITTED)

    def end(self, outcome: Outcome) -> None:
        self._used = False
        super().end(outcome)


class SqliteChannel(questions.Channel):
    def is_free(self) -> bool:
        return True

    async def value(self, sql: str) -> str | None:
        """Whether the connection is writing. SQLite refuses to back up a database just then."""

        def first_step(status: int, *_: int) -> None:
            raise _Stopped(status)

        try:
            with closing(sqlite3.Connection(":memory:")) as target:
                self.connection.backup(target, pages=1, progress=first_step)
        except _Stopped as stopped:
            return str(int(stopped.args[0] == sqlite3.SQLITE_BUSY))
        except sqlite3.Error:
            pass
        raise questions.Unanswered


class _Stopped(Exception):
    pass


def autocommit(connection: Any) -> bool | None:
    """The setting of Python 3.12 and later, or None where `isolation_level` is in control."""
    setting = getattr(connection, "autocommit", None) if _HAS_AUTOCOMMIT else None
    return setting if isinstance(setting, bool) else None


def has_unread_rows(cursor: sqlite3.Cursor) -> bool:
    """SQLite counts the changes of `... RETURNING` only once its last row has been read.

    Fetching a row would take it from the application. But a cursor keeps its statement only
    while rows remain, and the garbage collector can see that.
    """
    return any(type(part).__name__ == "Statement" for part in gc.get_referents(cursor))


def link_of(connection: Any) -> Link | None:
    if not isinstance(connection, _Connection):
        return None
    attributes = vars(connection)
    if (link := layers.owner_of(connection) or attributes.get("_racekit_link")) is None:
        link = attributes["_racekit_link"] = SqliteLink(connection)
    return link


def attach(patches: Patches) -> None:
    replace_everywhere(patches, sqlite3.connect, _inject_connection_factory(sqlite3.connect))
    patches.wrap(_Connection, "cursor", _inject_cursor_factory)
    patches.wrap(_Cursor, "execute", _observe_query)
    patches.wrap(_Cursor, "executemany", _observe_query)
    patches.wrap(_Cursor, "executescript", _observe_script)
    for name in ("execute", "executemany", "executescript"):
        patches.wrap(_Connection, name, _through_observed_cursor)
    for name, ending in _ENDINGS.items():
        patches.wrap(_Connection, name, partial(_observe_ending, ending))
    patches.wrap(_Connection, "close", partial(factories.observe_close, link_of))
    factories.observe_block(patches, _Connection, link_of)
    questions.channels[sqlite3.Connection] = SqliteChannel
    factories.report_older_connections(_Connection)


def _inject_connection_factory(original: Function) -> Function:
    @wraps(original)
    def connect(*args: Any, **kwargs: Any) -> Any:
        # coverage.py saves its data in SQLite, at any moment of a test.
        caller = sys._getframe(1).f_globals.get("__name__", "")
        if stays_plain.get() or caller.startswith("coverage."):
            return original(*args, **kwargs)
        positional = list(args)
        if len(args) > _FACTORY_POSITION:
            factory = args[_FACTORY_POSITION]
            positional[_FACTORY_POSITION] = factories.observed_factory(factory, _Connection)
        else:
            factory = kwargs.get("factory", _Connection)
            kwargs["factory"] = factories.observed_factory(factory, _Connection)
        return original(*positional, **kwargs)

    return connect


def _inject_cursor_factory(original: Function) -> Function:
    def cursor(connection: Any, factory: Any = _Cursor) -> Any:
        return original(connection, factories.observed_factory(factory, _Cursor))

    return cursor


def _through_observed_cursor(shortcut: Function) -> Function:
    def observed(connection: Any, /, *args: Any) -> Any:
        return getattr(sqlite3.Connection.cursor(connection, _Cursor), shortcut.__name__)(*args)

    return observed


def _observe_query(original: Function) -> Function:
    def observed(cursor: Any, sql: Any, /, *params: Any) -> Any:
        connection = cursor.connection
        link = layers.reporter(connection, link_of)
        if link is None or not isinstance(sql, str):
            return original(cursor, sql, *params)

        def send() -> tuple[Any, int]:
            # Unlike rowcount, this includes what a view's triggers changed.
            before: int = connection.total_changes
            original(cursor, sql, *params)
            rows: int = connection.total_changes - before
            returning = cursor.description and commands(sql)[0].verb is Verb.WRITE
            return cursor, (-1 if returning and has_unread_rows(cursor) else rows)

        return factories.report(link, sql, send, params[0] if params else None, cursor)

    return observed


def _observe_script(original: Function) -> Function:
    query = _observe_query(original)
    # A script first commits what is open, even if it then fails. An empty one does only that.
    commit = _observe_ending(lambda *_: "COMMIT", lambda _, cursor: original(cursor, ""))

    def observed(cursor: Any, script: Any, /) -> Any:
        if isinstance(script, str) and "\0" not in script and autocommit(cursor.connection) is None:
            commit(cursor.connection, cursor)
        return query(cursor, script)

    return observed


def _commit_by_setting(connection: Any, name: str, value: object) -> str | None:
    if name == "autocommit" and _HAS_AUTOCOMMIT:
        return "COMMIT" if value is True else None
    return "COMMIT" if name == "isolation_level" and value is None else None


# Each takes the method's arguments, and gives the statement that the method sends.
_ENDINGS: dict[str, Callable[..., str | None]] = {
    "commit": lambda *_: "COMMIT",
    "rollback": lambda *_: "ROLLBACK",
    "__exit__": lambda _, error_type, *__: "ROLLBACK" if error_type else "COMMIT",
    "__setattr__": _commit_by_setting,
}


def _observe_ending(ending: Callable[..., str | None], original: Function) -> Function:
    def observed(connection: Any, /, *args: Any) -> Any:
        sql = ending(connection, *args)
        link = layers.reporter(connection, link_of) if sql else None
        # With autocommit=True these methods do nothing, even after a BEGIN.
        if not (sql and link and link.open_transaction()) or autocommit(connection):
            return original(connection, *args)
        return factories.report(link, sql, lambda: (original(connection, *args), -1))

    return observed
