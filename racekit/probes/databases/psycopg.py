"""psycopg 3, sync and async.

Both kinds of connection run the same generators, and every BEGIN, SAVEPOINT and COMMIT that
psycopg sends passes through one of them, so those are what is wrapped.
"""

from __future__ import annotations

import types
import weakref
from collections.abc import Awaitable, Generator
from contextlib import suppress
from typing import Any

import psycopg
from psycopg import generators
from psycopg.pq import ExecStatus, TransactionStatus

from racekit.probes import failures, layers, questions
from racekit.probes.callbacks import await_all
from racekit.probes.links import Link, Statement, Status
from racekit.probes.patches import Function, Patches
from racekit.probes.sql import DATA_VERBS, STANDARD_SQL, Verb
from racekit.probes.transactions import IMPLICIT, Outcome

Steps = Generator[Any, Any, Any]

_OPEN = int(TransactionStatus.INTRANS)
_STATUSES = {
    TransactionStatus.IDLE: Status.IDLE,
    TransactionStatus.UNKNOWN: Status.IDLE,
    TransactionStatus.INTRANS: Status.OPEN,
    TransactionStatus.INERROR: Status.ABORTED,
    TransactionStatus.ACTIVE: Status.BUSY,
}


class PsycopgLink(Link):
    library = "psycopg"

    def __init__(self, connection: Any) -> None:
        super().__init__()
        self._connection = weakref.ref(connection)
        self.unsynced: list[Statement] = []
        """Statements in a pipeline, whose outcome is known only at the next sync."""
        self.implicit = False
        """Whether the transaction is the one that a pipeline forms under autocommit."""

    def status(self) -> Status:
        if (connection := self._connection()) is None:
            return Status.IDLE
        if (self.unsynced or self.implicit) and not connection.closed:
            return Status.BUSY
        return _STATUSES[connection.pgconn.transaction_status]

    def driver_connection(self) -> Any:
        return self._connection()

    def prepare_callbacks(self) -> None:
        connection = self._connection()
        if connection and not isinstance(connection.lock, _CallingLock):
            lock, connection.lock = connection.lock, _CallingLock(connection.lock, self)
            if getattr(connection._pipeline, "_lock", None) is lock:
                connection._pipeline._lock = connection.lock


class PsycopgChannel(questions.Channel):
    def __init__(self, connection: Any) -> None:
        super().__init__(connection)
        self.is_async = isinstance(connection, psycopg.AsyncConnection)

    def is_free(self) -> bool:
        return self.connection.pgconn.transaction_status == _OPEN and not self.connection._pipeline

    async def value(self, sql: str) -> str | None:
        pgconn = self.connection.pgconn
        results = []
        with suppress(psycopg.OperationalError):
            pgconn.send_query(sql.encode())
            results = await types.coroutine(lambda: _steps(generators.execute(pgconn)))()
        if not results or self.connection.closed:
            raise questions.Disconnected
        if results[-1].status == ExecStatus.FATAL_ERROR:
            raise questions.Unanswered
        return bytes(results[-1].get_value(0, 0) or b"").decode() if results[-1].ntuples else None

    def carry(self, question: questions.Question) -> Awaitable[None] | None:
        connection, steps = self.connection, _steps(question.__await__())

        async def wait() -> None:
            async with connection.lock:
                await connection.wait(steps)

        if self.is_async:
            return wait()
        with connection.lock:
            connection.wait(steps)
        return None

    def elsewhere(self) -> questions.Elsewhere:
        # Read from libpq as it is. Decoding can wait until it is needed, which is almost never.
        pgconn, is_async = self.connection.pgconn, self.is_async
        options, host, port = pgconn.info, pgconn.host, pgconn.port

        def settings() -> dict[str, Any]:
            given = {each.keyword.decode(): each.val.decode() for each in options if each.val}
            if "," in given.get("host", ""):
                given |= {"host": host.decode(), "port": port.decode(), "hostaddr": ""}
            return given | {"connect_timeout": questions.PATIENCE, "autocommit": True}

        def query(sql: str) -> Any:
            with psycopg.connect(**settings()) as other:
                return next(other.execute(sql))[0]

        async def aquery(sql: str) -> Any:
            async with await psycopg.AsyncConnection.connect(**settings()) as other:
                return (await (await other.execute(sql)).fetchall())[0][0]

        return aquery if is_async else query


def _steps(steps: Any) -> Steps:
    """psycopg waits on true generators only, and a coroutine awaits nothing less."""
    return (yield from steps)


class _CallingLock:
    """psycopg holds a lock around each operation; its release is the first safe moment."""

    def __init__(self, lock: Any, link: Link) -> None:
        self._lock, self._link = lock, link

    def __getattr__(self, name: str) -> Any:
        return getattr(self._lock, name)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()
        self._link.run_callbacks()

    async def __aenter__(self) -> None:
        await self._lock.acquire()

    async def __aexit__(self, *_: object) -> None:
        self._lock.release()
        if self._link.ready:
            await await_all(self._link.ready)


def link_of(connection: Any) -> PsycopgLink:
    try:
        return connection._racekit_link  # type: ignore[no-any-return]
    except AttributeError:
        link = connection._racekit_link = PsycopgLink(connection)
        return link


def attach(patches: Patches) -> None:
    def defining(name: str, cls: type) -> type:
        getattr(cls, name)
        return next(base for base in cls.__mro__ if name in vars(base))

    for name in (
        "_execute_gen",
        "_executemany_gen_pipeline",
        "_executemany_gen_no_pipeline",
        "_stream_send_gen",
        "_start_copy_gen",
    ):
        patches.wrap(defining(name, psycopg.Cursor), name, _observe_query)
    patches.wrap(defining("_declare_gen", psycopg.ServerCursor), "_declare_gen", _observe_query)
    patches.wrap(psycopg.BaseConnection, "_exec_command", _observe_control)
    for name in ("_sync_gen", "_exit_gen"):
        patches.wrap(defining(name, psycopg.Pipeline), name, _observe_sync)
    patches.wrap(psycopg.Connection, "close", _observe_close)
    patches.wrap(psycopg.AsyncConnection, "close", _observe_async_close)
    patches.wrap(psycopg.Connection, "__enter__", _observe_enter)
    patches.wrap(psycopg.AsyncConnection, "__aenter__", _observe_async_enter)
    # A pool's connection is not closed at the end of its block.
    patches.wrap(psycopg.Connection, "__exit__", _observe_exit)
    patches.wrap(psycopg.AsyncConnection, "__aexit__", _observe_async_exit)
    questions.channels[psycopg.BaseConnection] = PsycopgChannel


def _entered(connection: Any) -> Any:
    if not (connection.autocommit or layers.is_owned(connection)):
        link_of(connection).expect_transaction()
    return connection


def _observe_enter(original: Function) -> Function:
    return lambda connection: _entered(original(connection))


def _observe_async_enter(original: Function) -> Function:
    async def enter(connection: Any) -> Any:
        return _entered(await original(connection))

    return enter


def _observe_exit(original: Function) -> Function:
    def exit_(connection: Any, *error: Any) -> Any:
        try:
            return original(connection, *error)
        finally:
            link_of(connection).closing()
            link_of(connection).run_callbacks()

    return exit_


def _observe_async_exit(original: Function) -> Function:
    async def exit_(connection: Any, *error: Any) -> Any:
        try:
            return await original(connection, *error)
        finally:
            (link := link_of(connection)).closing()
            if link.ready:
                await await_all(link.ready)

    return exit_


def _observe_close(original: Function) -> Function:
    def close(connection: Any) -> None:
        link = link_of(connection)
        # Another thread may be closing it to interrupt a statement.
        if not link.running:
            questions.ask_before_closing(link)
        original(connection)
        link.open_transaction()
        link.run_callbacks()

    return close


def _observe_async_close(original: Function) -> Function:
    async def close(connection: Any) -> None:
        link = link_of(connection)
        try:
            if asked := questions.before(link, "ROLLBACK"):
                await asked[0].carry(asked[1])  # type: ignore[misc]
        finally:
            link.closing()
            await original(connection)
            link.open_transaction()
            if link.ready:
                await await_all(link.ready)

    return close


def _observe_query(original: Function) -> Function:
    def observed(cursor: Any, query: Any, *args: Any, **kwargs: Any) -> Any:
        steps = original(cursor, query, *args, **kwargs)
        if (link := layers.reporter(cursor._conn, link_of)) is None:
            return steps
        sql = query if type(query) is str else _text(query, cursor)
        return _observe(link, cursor._conn, steps, sql, args[0] if args else None, cursor)

    return observed


def _observe_control(original: Function) -> Function:
    def observed(connection: Any, command: Any, *args: Any, **kwargs: Any) -> Any:
        steps = original(connection, command, *args, **kwargs)
        link = layers.reporter(connection, link_of)
        # An upper layer reports its own commands, but not a `commit()` that goes behind its back.
        if link is None or not (link.transaction or type(link) is PsycopgLink):
            return steps
        sql = _text(command, connection)
        # Such as the DEALLOCATE with which psycopg drops a prepared statement.
        if (parts := STANDARD_SQL[sql]) and parts[0].verb in DATA_VERBS:
            return steps
        return _observe(link, connection, steps, sql, None, None)

    return observed


def _observe(
    link: Link, connection: Any, steps: Steps, sql: str, params: Any, cursor: Any
) -> Steps:
    may_be_awaited = link.transaction and (link.transaction.awaited or link.session)
    if may_be_awaited and (asked := questions.before(link, sql)):
        yield from asked[1].__await__()
    statement = link.before(sql, params, cursor)
    try:
        return (yield from steps)
    except BaseException as error:
        statement.error = error
        raise
    finally:
        if connection._pipeline and isinstance(link, PsycopgLink):
            _hold_until_sync(link, statement)
        else:
            link.after(statement, cursor._rowcount if cursor else -1)


def _hold_until_sync(link: PsycopgLink, statement: Statement) -> None:
    link.unsynced.append(statement)
    if link.transaction is None and any(c.verb is Verb.WRITE for c in statement.commands):
        link.implicit = True
        link.begin(IMPLICIT)


def _observe_sync(original: Function) -> Function:
    def observed(pipeline: Any) -> Steps:
        if layers.is_owned(pipeline._conn):
            return (yield from original(pipeline))
        link = link_of(pipeline._conn)
        failure = None
        try:
            return (yield from original(pipeline))
        except BaseException as error:
            failure = error
            raise
        finally:
            _settle(link, failure)

    return observed


def _settle(link: PsycopgLink, failure: BaseException | None) -> None:
    # One error aborts everything up to the sync, whenever psycopg got to raise it.
    failure = failure or next((held.error for held in link.unsynced if held.error), None)
    for statement in tuple(link.unsynced):
        statement.error = failure
        link.after(statement)
    link.unsynced.clear()
    implicit, link.implicit = link.implicit, False
    if implicit and link.status() is Status.IDLE:
        if failure is None:
            link.end(Outcome.COMMITTED)
        else:
            link.end(Outcome.ROLLED_BACK if failures.is_refusal(failure) else Outcome.UNKNOWN)
    link.open_transaction()


def _text(query: Any, adapt_context: Any) -> str:
    if isinstance(query, bytes):
        return query.decode(errors="replace")
    if isinstance(query, str):
        return query
    try:
        if isinstance(query, psycopg.sql.Composable):
            return query.as_string(adapt_context)
        return "?".join(query.strings)
    except Exception:
        # psycopg is about to raise its own error for this query.
        return ""
