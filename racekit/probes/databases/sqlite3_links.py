"""When a SQLite connection is in a transaction, and how many rows a statement changed."""

from __future__ import annotations

import gc
import sqlite3
import weakref
from contextlib import closing
from typing import Any

from racekit.probes import questions
from racekit.probes.links import SQLITE, Link, Statement, Status
from racekit.probes.transactions import Outcome

_HAS_AUTOCOMMIT = hasattr(sqlite3.Connection, "autocommit")


class SqliteLink(Link):
    library = "sqlite3"

    def __init__(self, connection: Any) -> None:
        super().__init__(SQLITE)
        self._connection = weakref.ref(connection)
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

    def driver_connection(self) -> Any:
        return self._connection()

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
