"""aiosqlite runs sqlite3 on a thread of its own. This ties that work to the task that asked."""

from __future__ import annotations

from contextvars import copy_context
from functools import partial
from typing import Any

import aiosqlite

from racekit.probes import context, layers
from racekit.probes.callbacks import await_all
from racekit.probes.databases import sqlite3
from racekit.probes.links import Link
from racekit.probes.patches import Function, Patches


def link_of(connection: Any) -> Link | None:
    return layers.owner_of(connection) or sqlite3.link_of(connection._connection)


def attach(patches: Patches) -> None:
    patches.wrap(aiosqlite.Connection, "_connect", _connect_in_context)
    patches.wrap(aiosqlite.Connection, "_execute", _execute_as_errand)


def _connect_in_context(original: Function) -> Function:
    async def observed(connection: Any) -> Any:
        if layers.connecting.get():
            # SQLAlchemy owns aiosqlite's connection, and not the one of sqlite3 beneath it.
            plain = copy_context()
            plain.run(sqlite3.stays_plain.set, True)
            connection._connector = partial(plain.run, connection._connector)
        return await original(connection)

    return observed


def _execute_as_errand(original: Function) -> Function:
    async def observed(connection: Any, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        link = sqlite3.link_of(connection._connection)
        if not isinstance(link, sqlite3.SqliteLink):
            return await original(connection, function, *args, **kwargs)
        link.runs_callbacks = False
        errand = context.as_errand(partial(function, *args, **kwargs))
        try:
            return await original(connection, copy_context().run, errand)
        finally:
            if link.transaction:
                context.claim(link.transaction)
            if link.ready:
                await await_all(link.ready)

    return observed
