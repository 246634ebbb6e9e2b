"""sqlite3, through connection and cursor factories."""

from __future__ import annotations

import functools
import sqlite3
import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from racekit.probes import layers, questions
from racekit.probes.databases import factories
from racekit.probes.databases.sqlite3_links import (
    SqliteChannel,
    SqliteLink,
    autocommit,
    has_unread_rows,
)
from racekit.probes.links import Link
from racekit.probes.patches import Function, Patches, replace_everywhere
from racekit.probes.sql import Verb, commands

_Connection = type("Connection", (sqlite3.Connection,), {"__module__": "sqlite3"})
_Cursor = type("Cursor", (sqlite3.Cursor,), {"__module__": "sqlite3"})
_FACTORY_POSITION = 5

stays_plain: ContextVar[bool] = ContextVar("racekit_plain_sqlite", default=False)
"""Set while a connection is opened that another probe speaks for."""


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
        patches.wrap(_Connection, name, _observe_ending(ending))
    patches.wrap(_Connection, "close", factories.following_close(link_of))
    factories.observe_block(patches, _Connection, link_of)
    questions.channels[sqlite3.Connection] = SqliteChannel
    factories.report_older_connections(_Connection)


def _inject_connection_factory(original: Function) -> Function:
    @functools.wraps(original)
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

        def send() -> int:
            # Unlike rowcount, this includes what a view's triggers changed.
            before: int = connection.total_changes
            original(cursor, sql, *params)
            rows: int = connection.total_changes - before
            returning = cursor.description and commands(sql)[0].verb is Verb.WRITE
            return -1 if returning and has_unread_rows(cursor) else rows

        factories.report(link, sql, params[0] if params else None, cursor, send)
        return cursor

    return observed


def _observe_script(original: Function) -> Function:
    query = _observe_query(original)
    # A script first commits what is open, even if it then fails. An empty one does only that.
    commit = _observe_ending(lambda *_: "COMMIT")(lambda _, cursor: original(cursor, ""))

    def observed(cursor: Any, script: Any, /) -> Any:
        if isinstance(script, str) and "\0" not in script and autocommit(cursor.connection) is None:
            commit(cursor.connection, cursor)
        return query(cursor, script)

    return observed


def _commit_by_setting(connection: Any, name: str, value: object) -> str | None:
    if name == "autocommit" and hasattr(sqlite3.Connection, name):
        return "COMMIT" if value is True else None
    return "COMMIT" if name == "isolation_level" and value is None else None


# Each takes the method's arguments, and gives the statement that the method sends.
_ENDINGS: dict[str, Callable[..., str | None]] = {
    "commit": lambda *_: "COMMIT",
    "rollback": lambda *_: "ROLLBACK",
    "__exit__": lambda _, error_type, *__: "ROLLBACK" if error_type else "COMMIT",
    "__setattr__": _commit_by_setting,
}


def _observe_ending(ending: Callable[..., str | None]) -> Callable[[Function], Function]:
    def decorate(original: Function) -> Function:
        def observed(connection: Any, /, *args: Any) -> Any:
            sql = ending(connection, *args)
            link = layers.reporter(connection, link_of) if sql else None
            # With autocommit=True these methods do nothing, even after a BEGIN.
            if not (sql and link and link.open_transaction()) or autocommit(connection):
                return original(connection, *args)
            result = None

            def send() -> int:
                nonlocal result
                result = original(connection, *args)
                return -1

            factories.report(link, sql, None, None, send)
            return result

        return observed

    return decorate
