"""Runs one query on the caller's own connection, whichever library that belongs to."""

from __future__ import annotations

import functools
import itertools
import re
import sys
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from inspect import iscoroutinefunction
from typing import Any, NamedTuple, ParamSpec, TypeVar

from racekit.errors import RacekitError
from racekit.probes.failures import sqlstate_of

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class _Blocking(NamedTuple):
    """A connection that `avalue` is to use without awaiting anything."""

    using: Any


def blocking(
    operation: Callable[Parameters, Coroutine[Any, Any, Result]],
) -> Callable[Parameters, Result]:
    """Make `enqueue` from `aenqueue`: the same function, for a blocking connection.

    The coroutine may await only `avalue`, which then returns without suspending.
    """

    @functools.wraps(operation)
    def twin(using: Any, *args: Any, **kwargs: Any) -> Any:
        steps = operation(_Blocking(using), *args, **kwargs)  # type: ignore[arg-type]
        try:
            steps.send(None)
        except StopIteration as returned:
            return returned.value
        raise AssertionError(f"{operation.__name__} awaited something other than avalue")

    twin.__name__ = twin.__qualname__ = operation.__name__.removeprefix("a")
    return twin  # type: ignore[return-value]


def value(using: Any, sql: str, params: Sequence[object]) -> Any:
    """The first column of the first row, or None. `sql` has `%s` for each parameter."""
    if _is_async(using):
        raise TypeError("this connection is async: await the function whose name begins with a")
    if _is_sqlalchemy(using):
        return _scalar(using.execute(*_for_sqlalchemy(sql, params)))
    if isinstance(using, str) and "django.db" in sys.modules:
        using = sys.modules["django.db"].connections[using]
    if not hasattr(using, "cursor"):
        raise TypeError(
            "the first argument is the connection, SQLAlchemy session or Django alias that holds "
            f"your writes, not {type(using).__name__}"
        )
    if _is_instance(using, "sqlite3", "Connection"):
        raise TypeError("this needs a PostgreSQL connection, not one to SQLite")
    with closing(_cursor(using)) as cursor:
        cursor.execute(_for_psycopg(using, sql), params)
        return _first(cursor.fetchone()) if cursor.description else None


async def avalue(using: Any, sql: str, params: Sequence[object]) -> Any:
    if isinstance(using, _Blocking):
        return value(using.using, sql, params)
    if not _is_async(using):
        if isinstance(using, str) and (asgiref := sys.modules.get("asgiref.sync")):
            return await asgiref.sync_to_async(value)(using, sql, params)
        raise TypeError("this connection is not async: call the function without its first a")
    if _is_sqlalchemy(using):
        return _scalar(await using.execute(*_for_sqlalchemy(sql, params)))
    if hasattr(using, "fetchval"):
        if hasattr(using, "acquire"):
            raise TypeError("a pool would use another connection: pass the one with your writes")
        return await using.fetchval(_numbered(sql, "${}"), *params)
    async with _cursor(using) as cursor:
        await cursor.execute(_for_psycopg(using, sql), params)
        return _first(await cursor.fetchone()) if cursor.description else None


def may_autocommit(using: Any) -> bool:
    """False only if the connection itself says that every statement is in a transaction."""
    connection = using.using if isinstance(using, _Blocking) else using
    return getattr(connection, "autocommit", None) is not False or _is_sqlalchemy(connection)


@contextmanager
def explaining(messages: Mapping[str, str]) -> Iterator[None]:
    """Turns a server's error with one of these SQLSTATEs into a `RacekitError`."""
    try:
        yield
    except Exception as error:
        if (state := sqlstate_of(error) or "") in messages:
            raise RacekitError(messages[state]) from error
        raise


def _is_instance(using: object, module: str, name: str) -> bool:
    return isinstance(using, getattr(sys.modules.get(module), name, ()))


def _is_async(using: Any) -> bool:
    # Before Python 3.12, the methods of a connection from asyncpg's pool do not look async.
    return iscoroutinefunction(getattr(using, "execute", None)) or hasattr(using, "fetchval")


def _is_sqlalchemy(using: Any) -> bool:
    return hasattr(using, "scalars") and hasattr(using, "begin_nested")


def _for_sqlalchemy(sql: str, params: Sequence[object]) -> tuple[Any, dict[str, object]]:
    statement = sys.modules["sqlalchemy"].text(_numbered(sql, ":p{}"))
    return statement, {f"p{number}": param for number, param in enumerate(params, 1)}


def _scalar(result: Any) -> Any:
    return result.scalar() if result.returns_rows else None


def _cursor(using: Any) -> Any:
    if _is_instance(using, "psycopg", "BaseConnection"):
        return using.cursor(row_factory=sys.modules["psycopg.rows"].tuple_row)
    return using.cursor()


def _for_psycopg(using: Any, sql: str) -> str:
    """A connection that makes raw cursors takes the server's own placeholders."""
    factories = getattr(getattr(using, "cursor_factory", None), "__mro__", ())
    is_raw = any(each.__name__ in ("RawCursor", "AsyncRawCursor") for each in factories)
    return _numbered(sql, "${}") if is_raw else sql


def _numbered(sql: str, placeholder: str) -> str:
    numbers = itertools.count(1)
    return re.sub("%s", lambda _: placeholder.format(next(numbers)), sql)


def _first(row: Any) -> Any:
    """psycopg2's cursors may make a dict of each row."""
    return None if row is None else next(iter(row.values() if hasattr(row, "values") else row))
