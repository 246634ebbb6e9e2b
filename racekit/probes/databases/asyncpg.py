"""asyncpg. Connections, pools, prepared statements and cursors all end in its protocol object."""

from __future__ import annotations

import weakref
from collections.abc import Awaitable, Callable
from typing import Any

import asyncpg
from asyncpg.protocol import Protocol

from racekit.probes import layers
from racekit.probes.callbacks import await_all
from racekit.probes.links import Link, Status
from racekit.probes.patches import Function, Patches
from racekit.probes.sql import DATA_VERBS, commands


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
        return Status.ABORTED if self.failed else Status.OPEN


def link_of(connection: Any) -> Link | None:
    """Takes a connection, or a pool's proxy for one."""
    if (protocol := getattr(connection, "_protocol", None)) is None:
        return None
    link = _link_on(protocol)
    return _owner(link) or link


def attach(patches: Patches) -> None:
    patches.wrap(asyncpg.Connection, "_check_open", _note_connection)
    patches.wrap(asyncpg.Connection, "_cleanup", _follow_close)
    patches.wrap(Protocol, "prepare", _follow_failure)
    patches.wrap(Protocol, "execute", _follow_failure)
    for name in ("query", "copy_in", "copy_out"):
        patches.wrap(Protocol, name, _observe_text)
    for name in ("bind", "bind_execute_many"):
        patches.wrap(Protocol, name, _observe_prepared)
    patches.wrap(Protocol, "bind_execute", _observe_counted)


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
        _link_on(connection._protocol).connection = weakref.ref(connection)
        return original(connection)

    return observed


def _follow_close(original: Function) -> Function:
    def observed(connection: Any) -> None:
        original(connection)
        if (link := _link_on(connection._protocol)).transaction:
            link.open_transaction()

    return observed


def _follow_failure(original: Function) -> Function:
    async def observed(protocol: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return await original(protocol, *args, **kwargs)
        except asyncpg.PostgresError as error:
            # The client raises DataError too, for an argument that it could not encode.
            if error.severity:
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


def _tag(result: Any) -> str:
    if isinstance(result, tuple):
        return result[1].decode() if result[1] else ""
    return result if isinstance(result, str) else ""
