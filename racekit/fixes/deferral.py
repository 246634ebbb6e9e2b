"""`after_commit`: run something once the work around it is visible to everyone."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from racekit.errors import RacekitError
from racekit.probes import context, registry, stream
from racekit.probes.links import Link, Status
from racekit.probes.transactions import UNSEEN, Transaction


class UnknownTransactionError(RacekitError):
    """racekit cannot tell which transactions the caller has open."""


_installed = False
_older_than_install: list[Transaction] = []


def install() -> None:
    """Start tracking transactions, so that `after_commit` needs no `using`. Call at start-up."""
    global _installed
    if _installed:
        return
    for probe in (*registry.DATABASES, *registry.THREAD_HOPS):
        probe.keep()
    if registry.PSYCOPG.attached:
        from racekit.probes.databases import psycopg

        for link in map(psycopg.link_of, psycopg.connections()):
            if link.transaction is None and link.status() is not Status.IDLE:
                link.transaction = Transaction(link, UNSEEN)
                _older_than_install.append(link.transaction)
    _installed = True


def after_commit(
    fn: Callable[..., object], /, *args: Any, using: object = None, **kwargs: Any
) -> None:
    """Call `fn(*args, **kwargs)` after the outermost commit, or now if no transaction is open.

    It waits for the transaction on `using`, a connection, or else for every transaction that
    this thread or task has open. It is dropped if any of them, or a savepoint around this
    call, rolls back.
    """
    if not callable(fn):
        raise TypeError(
            f"after_commit needs a function, not {type(fn).__name__}: write "
            "after_commit(task.delay, order_id), not after_commit(task.delay(order_id))"
        )
    if inspect.iscoroutinefunction(fn):
        raise TypeError("after_commit cannot await a coroutine function: pass a plain function")
    callback = partial(fn, *args, **kwargs)
    transactions = _of_this_context() if using is None else _on(using)
    if transactions:
        _defer(callback, transactions)
        stream.postponed()
    else:
        callback()


def _defer(callback: Callable[[], object], transactions: list[Transaction]) -> None:
    levels = [transaction.level for transaction in transactions]

    def release(link: Link) -> None:
        if all(level.committed for level in levels):
            link.ready.append(callback)

    for transaction in transactions:
        transaction.link.prepare_callbacks()
        transaction.on_end.append(partial(release, transaction.link))


def _on(connection: object) -> list[Transaction]:
    driver = sys.modules.get("psycopg")
    if driver is None or not isinstance(connection, driver.BaseConnection):
        raise TypeError(f"using= needs a psycopg connection, not {type(connection).__name__}")
    from racekit.probes.databases import psycopg

    registry.PSYCOPG.keep()
    _require_observable()
    link = psycopg.link_of(connection)
    if transaction := link.open_transaction():
        return [transaction]
    if link.status() is Status.BUSY and not link.unsynced:
        raise UnknownTransactionError(
            "after_commit cannot tell whether a transaction is open while a statement is running "
            "on the connection. Call it after the statement, or call racekit.install() at start-up."
        )
    return []


def _of_this_context() -> list[Transaction]:
    if not _installed:
        raise UnknownTransactionError(
            "after_commit cannot know which transactions are open. Pass using=connection, or "
            "call racekit.install() at start-up."
        )
    _require_observable()
    transactions = context.open_transactions()
    _older_than_install[:] = [
        older
        for older in _older_than_install
        if older not in transactions and older.link.open_transaction() is older
    ]
    if _older_than_install:
        raise UnknownTransactionError(
            "after_commit cannot know whose transaction was already open when racekit.install() "
            "ran. Pass using=connection, or call racekit.install() earlier."
        )
    return transactions


def _require_observable() -> None:
    for probe in registry.DATABASES:
        if probe.problem:
            raise UnknownTransactionError(f"after_commit cannot work: {probe.problem}")
