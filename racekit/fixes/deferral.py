"""`after_commit`: run something once the work around it is visible to everyone."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from inspect import isawaitable, iscoroutinefunction
from typing import Any

from racekit.fixes import tracking
from racekit.probes import callbacks, publications, stream
from racekit.probes.links import Link
from racekit.probes.transactions import Level, Transaction

Waits = list[tuple[Level, Level]]
"""For each open transaction: the level whose end is its commit, and the level of the call."""


def after_commit(
    fn: Callable[..., object], /, *args: Any, using: object = None, **kwargs: Any
) -> None:
    """Call `fn(*args, **kwargs)` after the outermost commit, or now if no transaction is open.

    It waits for the transaction on `using`, or else for every transaction that this thread or
    task has open. It is dropped if any of them, or a savepoint around this call, rolls back.
    """
    if iscoroutinefunction(fn):
        raise TypeError("for a coroutine function, write: await racekit.aafter_commit(fn, ...)")
    callback = bind(fn, args, kwargs)
    if not defer(callback, using) and isawaitable(result := callback()):
        callbacks.finish(result)


async def aafter_commit(
    fn: Callable[..., object], /, *args: Any, using: object = None, **kwargs: Any
) -> None:
    """`after_commit` for a function whose result must be awaited."""
    callback = bind(fn, args, kwargs)
    if not defer(callback, using) and isawaitable(result := callback()):
        await result


def defer(callback: Callable[[], object], using: object = None) -> bool:
    """Hold `callback` for the commit. Returns False, and does nothing, if there is none to come."""
    if waits := waits_for(using):
        hold(callback, waits)
    return bool(waits)


def waits_for(using: object) -> Waits:
    transactions = (
        tracking.transactions_of_this_context()
        if using is None
        else tracking.transactions_on(using)
    )
    return [(outer, t.level) for t in transactions if (outer := _outermost(t))]


def hold(callback: Callable[[], object], waits: Waits) -> None:
    def release(link: Link) -> None:
        if all(outer.closed and _stands(level, outer) for outer, level in waits):
            link.ready.append(callback)

    for outer, _ in waits:
        outer.transaction.link.prepare_callbacks()
        outer.on_close.append(partial(release, outer.transaction.link))
    if publication := publications.in_progress():
        publication.postponed = True
    stream.postponed()


def bind(fn: Callable[..., object], args: Any, kwargs: Any) -> Callable[[], object]:
    if not callable(fn):
        raise TypeError(
            f"after_commit needs a function, not {type(fn).__name__}: write "
            "after_commit(task.delay, order_id), not after_commit(task.delay(order_id))"
        )
    return partial(fn, *args, **kwargs)


def _outermost(transaction: Transaction) -> Level | None:
    """The transaction itself or, under a test's wrapper, the first block inside that."""
    chain = transaction.level.chain()
    wrappers = [index for index, level in enumerate(chain) if level.origin.test_case]
    if not wrappers:
        return chain[0]
    # A session that has joined the wrapper commits for itself.
    return None if transaction.link.joined else next(iter(chain[wrappers[-1] + 1 :]), None)


def _stands(level: Level, outer: Level) -> bool:
    chain = level.chain()
    undone = [each for each in chain[chain.index(outer) :] if each.rolled_back]
    # Closing a transaction that only read undoes nothing.
    return not undone or (undone == [chain[0]] and level.transaction.closed_unwritten)
