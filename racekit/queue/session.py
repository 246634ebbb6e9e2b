"""The worker's database session, which jobs borrow one after another and must leave as it was."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

from psycopg import Connection
from psycopg._cursor_base import BaseCursor
from psycopg.rows import tuple_row
from psycopg.sql import SQL, Composable

Connect = Callable[[], AbstractContextManager[Connection[Any]]]

# PostgreSQL lists no setting whose name has a dot, so those are asked for by name.
_SETTINGS = """
    SELECT name, current_setting(name) FROM (
        SELECT name FROM pg_settings WHERE source = 'session' AND name !~ '^transaction_'
        UNION SELECT name FROM unnest(%s::text[]) AS name WHERE current_setting(name, true) <> ''
    ) AS settings
"""
_IDENTITY = "SELECT session_user, current_setting('role'), pg_my_temp_schema() <> 0"
_DOTTED_NAME = re.compile(r"\w+(?:\.\w+)+", re.ASCII)

_while_connecting: ContextVar[list[str] | None] = ContextVar("racekit_connecting", default=None)


class Session:
    """`connection`, with the settings that it has now as those to which it always returns."""

    def __init__(self, connection: Connection[Any], custom_settings: list[str]) -> None:
        self.connection = connection
        self.check: Callable[[bytes], None] | None = None
        """Sees each statement of every cursor before it is sent, and may refuse it by raising."""
        self._cursor_factory = connection.cursor_factory
        connection.autocommit = True
        self._restore_attributes()
        self._reset = _sql_that_restores(connection, custom_settings)

    def restore(self, first: str = "") -> None:
        """Undoes what a job has set. `first` is SQL that still runs with the job's settings."""
        self._restore_attributes()
        self.connection.execute(f"{first}; {self._reset}".encode(self.connection.info.encoding))

    def _restore_attributes(self) -> None:
        self.connection.row_factory = tuple_row
        self.connection.cursor_factory = self._cursor_factory
        # A pooler may give each transaction another session, without the prepared statements.
        self.connection.prepare_threshold = None


@contextmanager
def open_session(connect: Connect) -> Iterator[Session]:
    with ExitStack() as stack:
        sent: list[str] = []
        token = _while_connecting.set(sent)
        try:
            connection = stack.enter_context(connect())
        finally:
            _while_connecting.reset(token)
        session = Session(connection, _DOTTED_NAME.findall(" ".join(sent).replace('"', "")))
        vars(connection)["_racekit_session"] = session
        # A pool lends the connection to others afterwards.
        stack.callback(vars(connection).pop, "_racekit_session")
        yield session


def _sql_that_restores(connection: Connection[Any], custom_settings: list[str]) -> str:
    settings = connection.execute(_SETTINGS, [custom_settings]).fetchall()
    ((user, role, has_temporary_tables),) = connection.execute(_IDENTITY)
    steps: list[Composable] = [SQL("RESET ALL; CLOSE ALL")]
    if not has_temporary_tables:
        steps.append(SQL("DISCARD TEMP"))
    if settings:
        # As the role that logged in, since another may lack the right to set them.
        calls = (SQL("pg_catalog.set_config({}, {}, false)").format(*each) for each in settings)
        steps.append(SQL("RESET SESSION AUTHORIZATION; SELECT ") + SQL(", ").join(calls))
    steps.append(SQL("SET SESSION AUTHORIZATION {}; SET ROLE {}").format(user, role))
    return SQL("; ").join(steps).as_string(connection)


def _watching(convert: Callable[..., Any]) -> Callable[..., Any]:
    """psycopg has no hook for statements, but every kind of cursor converts each before sending."""

    def watched(cursor: BaseCursor[Any, Any], *args: Any, **kwargs: Any) -> Any:
        converted = convert(cursor, *args, **kwargs)
        if (session := vars(cursor.connection).get("_racekit_session")) and session.check:
            session.check(converted.query)
        elif (sent := _while_connecting.get()) is not None:
            parts = converted.query, *(converted.params or ())
            sent.extend(bytes(part).decode(errors="replace") for part in parts if part)
        return converted

    return watched


BaseCursor._convert_query = _watching(BaseCursor._convert_query)  # type: ignore[method-assign]
