"""Runs one query on the caller's own connection, whichever library that belongs to."""

from __future__ import annotations

import itertools
import re
import sys
from collections.abc import Sequence
from contextlib import closing
from inspect import isawaitable, iscoroutinefunction
from typing import Any


def value(using: Any, sql: str, params: Sequence[object]) -> Any:
    """The first column of the first row, or None. `sql` has `%s` for each parameter."""
    if _is_async(using):
        raise TypeError("this connection is async: await the function whose name begins with a")
    if _is_sqlalchemy(using):
        return using.execute(*_for_sqlalchemy(sql, params)).scalar()
    if isinstance(using, str) and "django.db" in sys.modules:
        using = sys.modules["django.db"].connections[using]
    if not hasattr(using, "cursor"):
        raise TypeError(
            "the first argument is the connection, SQLAlchemy session or Django alias that holds "
            f"your writes, not {type(using).__name__}"
        )
    if isinstance(using, getattr(sys.modules.get("sqlite3"), "Connection", ())):
        raise TypeError("this needs a PostgreSQL connection, not one to SQLite")
    with closing(using.cursor()) as cursor:
        cursor.execute(_for_psycopg(using, sql), params)
        return _first(cursor.fetchone())


async def avalue(using: Any, sql: str, params: Sequence[object]) -> Any:
    if not _is_async(using):
        if isinstance(using, str) and (asgiref := sys.modules.get("asgiref.sync")):
            return await asgiref.sync_to_async(value)(using, sql, params)
        raise TypeError("this connection is not async: call the function without its first a")
    if _is_sqlalchemy(using):
        return (await using.execute(*_for_sqlalchemy(sql, params))).scalar()
    if hasattr(using, "fetchval"):
        if hasattr(using, "acquire"):
            raise TypeError("a pool would use another connection: pass the one with your writes")
        return await using.fetchval(_numbered(sql, "${}"), *params)
    cursor = await using.execute(_for_psycopg(using, sql), params)
    return _first(await row if isawaitable(row := cursor.fetchone()) else row)


def _is_async(using: Any) -> bool:
    return iscoroutinefunction(getattr(using, "execute", None))


def _is_sqlalchemy(using: Any) -> bool:
    return hasattr(using, "scalars") and hasattr(using, "begin_nested")


def _for_sqlalchemy(sql: str, params: Sequence[object]) -> tuple[Any, dict[str, object]]:
    statement = sys.modules["sqlalchemy"].text(_numbered(sql, ":p{}"))
    return statement, {f"p{number}": param for number, param in enumerate(params, 1)}


def _for_psycopg(using: Any, sql: str) -> str:
    """A connection that makes raw cursors takes the server's own placeholders."""
    factories = getattr(getattr(using, "cursor_factory", None), "__mro__", ())
    is_raw = any(each.__name__ in ("RawCursor", "AsyncRawCursor") for each in factories)
    return _numbered(sql, "${}") if is_raw else sql


def _numbered(sql: str, placeholder: str) -> str:
    numbers = itertools.count(1)
    return re.sub("%s", lambda _: placeholder.format(next(numbers)), sql)


def _first(row: Any) -> Any:
    """Whatever the connection's row factory is."""
    return None if row is None else next(iter(row.values() if hasattr(row, "values") else row))
