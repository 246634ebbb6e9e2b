"""asyncpg. Connections, pools, prepared statements and cursors all end in its protocol object."""

from __future__ import annotations

import asyncio
import weakref
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

import asyncpg
from asyncpg import connect_utils
from asyncpg.protocol import Protocol

from racekit.probes import layers, questions
from racekit.probes.callbacks import await_all
from racekit.probes.links import Link, Status
from racekit.probes.patches import Function, Patches
from racekit.probes.sql import DATA_VERBS, Verb, commands
from racekit.probes.transactions import Outcome

_asking: ContextVar[bool] = ContextVar("racekit_asking", default=False)


class AsyncpgLink(Link):
    library = "asyncpg"

    def __init__(self, protocol: Any) -> None:
        super().__init__()
        self._protocol = weakref.ref(protocol)
        self.connection: Callable[[], Any] = lambda: None
        self.failed = False
        """asyncpg does not say whether a transaction is aborted, so its errors are followed."""

    def status(self) -> Status:
        protocol = self._protocol()
        if protocol is None or not protocol.is_connected() or not protocol.is_in_transaction():
            return Status.IDLE
        if protocol._is_cancelling():
            return Status.BUSY
        return Status.ABORTED if self.failed else Status.OPEN

    def driver_connection(self) -> Any:
        return self.connection()


class AsyncpgChannel(questions.Channel):
    is_async = True

    def is_free(self) -> bool:
        protocol = self.connection._protocol
        return protocol is not None and _link_on(protocol).status() is Status.OPEN

    async def value(self, sql: str) -> str | None:
        # COPY is asyncpg's only way to get a value without a prepared statement. An unnamed one
        # would replace the application's, and a pooler may refuse a named one.
        protocol, chunks = self.connection._protocol, []
        first, select, query = sql.partition("SELECT ")

        async def keep(chunk: bytes) -> None:
            chunks.append(bytes(chunk))

        token = _asking.set(True)
        try:
            if select:
                await protocol.copy_out(f"{first}COPY (SELECT {query}) TO STDOUT", keep, None)
            else:
                await protocol.query(sql, None)
        except (asyncpg.PostgresError, asyncpg.InterfaceError, OSError):
            is_dead = not protocol.is_connected() or protocol.is_closed()
            raise (questions.Disconnected if is_dead else questions.Unanswered) from None
        finally:
            _asking.reset(token)
        return b"".join(chunks).decode().removesuffix("\n") if select else None

    def carry(self, question: questions.Question) -> Awaitable[None]:
        return question

    def elsewhere(self) -> questions.Elsewhere:
        connection = self.connection
        settings = {
            "addr": connection._addr,
            "params": connection._params,
            "config": connection._config,
            "connection_class": asyncpg.Connection,
            "record_class": asyncpg.Record,
        }

        async def query(sql: str) -> Any:
            async with asyncio.timeout(questions.PATIENCE):
                loop = asyncio.get_running_loop()
                other = await connect_utils._connect_addr(loop=loop, **settings)
                try:
                    return await AsyncpgChannel(other).value(sql)
                finally:
                    await other.close()

        return query


def link_of(connection: Any) -> Link | None:
    """Takes a connection, or a pool's proxy for one."""
    if (protocol := getattr(connection, "_protocol", None)) is None:
        return None
    link = _link_on(protocol)
    return _owner(link) or link


def attach(patches: Patches) -> None:
    patches.wrap(asyncpg.Connection, "_check_open", _note_connection)
    patches.wrap(asyncpg.Connection, "close", _observe_close)
    patches.wrap(asyncpg.Connection, "terminate", _observe_terminate)
    # asyncpg cleans up by itself when the server hangs up.
    patches.wrap(asyncpg.Connection, "_cleanup", _observe_terminate)
    patches.wrap(Protocol, "prepare", _observe_prepare)
    patches.wrap(Protocol, "execute", _follow_failure)
    for name in ("query", "copy_in", "copy_out"):
        patches.wrap(Protocol, name, _observe_text)
    for name in ("bind", "bind_execute_many"):
        patches.wrap(Protocol, name, _observe_prepared)
    patches.wrap(Protocol, "bind_execute", _observe_counted)
    questions.channels[asyncpg.Connection] = AsyncpgChannel


def _link_on(protocol: Any) -> AsyncpgLink:
    try:
        return protocol._racekit_link  # type: ignore[no-any-return]
    except AttributeError:
        link = protocol._racekit_link = AsyncpgLink(protocol)
        return link


def _owner(link: AsyncpgLink) -> Link | None:
    connection = link.connection()
    return None if connection is None else layers.owner_of(connection)


def _note_connection(original: Function) -> Function:
    def observed(connection: Any) -> Any:
        # Ownership goes by connection, and the protocol does not show its own.
        if connection._protocol is not None:
            _link_on(connection._protocol).connection = weakref.ref(connection)
        return original(connection)

    return observed


def _observe_close(original: Function) -> Function:
    async def close(connection: Any, **options: Any) -> None:
        if connection._protocol is None:
            return await original(connection, **options)  # type: ignore[no-any-return]
        link = _link_on(connection._protocol)
        try:
            if not link.running and (asked := questions.before(link, "ROLLBACK")):
                await asked[1]
        except BaseException:
            connection.terminate()
            raise
        # The callbacks are to be awaited here, and not in the task that `_cleanup` would give them.
        link.running += 1
        try:
            await original(connection, **options)
        finally:
            link.running -= 1
            link.closing()
            link.open_transaction()
            await await_all(link.ready)

    return close


def _observe_terminate(original: Function) -> Function:
    def terminate(connection: Any) -> None:
        link = connection._protocol and _link_on(connection._protocol)
        original(connection)
        if link and link.transaction and not link.running:
            link.closing()
            link.open_transaction()
            link.run_callbacks()

    return terminate


def _observe_prepare(original: Function) -> Function:
    async def prepare(protocol: Any, *args: Any, **kwargs: Any) -> Any:
        # Preparing can fail too, and the transaction would then answer nothing.
        own = _link_on(protocol)
        if not own.running and (asked := questions.before(own, "")):
            await asked[1]
        return await send(protocol, *args, **kwargs)

    send = _follow_failure(original)
    return prepare


def _follow_failure(original: Function) -> Function:
    async def observed(protocol: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return await original(protocol, *args, **kwargs)
        except asyncpg.PostgresError as error:
            # The client raises DataError too, for an argument that it could not encode.
            if error.severity and not _asking.get():
                _link_on(protocol).failed = True
            raise

    return observed


def _observe_text(original: Function) -> Function:
    def observed(protocol: Any, sql: Any, *args: Any, **kwargs: Any) -> Awaitable[Any]:
        text = sql if isinstance(sql, str) else ""
        return _observe(protocol, text, None, lambda: send(protocol, sql, *args, **kwargs))

    send = _follow_failure(original)
    return observed


def _observe_prepared(original: Function) -> Function:
    def observed(protocol: Any, state: Any, args: Any, *rest: Any, **kwargs: Any) -> Awaitable[Any]:
        return _observe(
            protocol, state.query, args, lambda: send(protocol, state, args, *rest, **kwargs)
        )

    send = _follow_failure(original)
    return observed


def _observe_counted(original: Function) -> Function:
    async def observed(
        protocol: Any,
        state: Any,
        args: Any,
        portal_name: str,
        limit: int,
        return_extra: bool,
        timeout: Any,
    ) -> Any:
        # The extra is the command tag, which has the row count.
        result = await send(protocol, state, args, portal_name, limit, True, timeout)
        return result if return_extra else result[0]

    send = _observe_prepared(original)
    return observed


async def _observe(protocol: Any, sql: str, params: Any, send: Callable[[], Any]) -> Any:
    if _asking.get():
        return await send()
    own = _link_on(protocol)
    link = _owner(own) or own
    # An upper layer reports its own BEGIN and COMMIT, which asyncpg sends as plain queries.
    reported = link is not own and (
        link.running or any(command.verb not in DATA_VERBS for command in commands(sql))
    )
    if reported or layers.connecting.get():
        result = await send()
        own.failed = False
        return result
    if asked := questions.before(link, sql):
        await _ask_before(link, protocol, sql, asked[1])
    statement, tag = link.before(sql, params), ""
    try:
        result = await send()
        # In an aborted transaction, only what ends that state can succeed.
        own.failed, tag = False, _tag(result)
        # A cancelled statement aborts it without an error, and then only COMMIT's tag tells.
        statement.aborted_before |= tag == "ROLLBACK" and len(statement.commands) == 1
    except BaseException as error:
        statement.error = error
        raise
    finally:
        count = tag.rpartition(" ")[2]
        link.after(statement, rows=int(count) if count.isdigit() else -1)
        if link.ready:
            await await_all(link.ready)
    return result


async def _ask_before(link: Link, protocol: Any, sql: str, question: questions.Question) -> None:
    try:
        await question
    except BaseException:
        if any(command.verb in (Verb.COMMIT, Verb.ROLLBACK) for command in commands(sql)):
            # The task was cancelled before its COMMIT could be sent. asyncpg believes the
            # transaction over, so it must not stay open beneath the next statements.
            token = _asking.set(True)
            with suppress(Exception, asyncio.CancelledError):
                await protocol.query("ROLLBACK", questions.PATIENCE)
            _asking.reset(token)
            if protocol.is_in_transaction():
                protocol.abort()
            link.end(Outcome.ROLLED_BACK)
            await await_all(link.ready)
        raise


def _tag(result: Any) -> str:
    if isinstance(result, tuple):
        return result[1].decode() if result[1] else ""
    return result if isinstance(result, str) else ""
