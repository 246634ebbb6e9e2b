"""`after_commit`: run something once the work around it is visible to everyone."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from inspect import isawaitable, iscoroutinefunction
from typing import Any, NamedTuple

from racekit.fixes import tracking
from racekit.probes import callbacks, publications, stream
from racekit.probes.links import Link
from racekit.probes.transactions import Level, Transaction


def after_commit(
    fn: Callable[..., object], /, *args: Any, using: object = None, **kwargs: Any
) -> None:
    """Call `fn(*args, **kwargs)` after the outermost commit, or now if no transaction is open.

    It waits for the transaction on `using`, or else for every transaction that this thread or
    task has open. It is dropped if their work, or a savepoint around this call, rolls back.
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
    if commit := coming_commit(using):
        commit.hold(callback)
    return commit is not None


def coming_commit(using: object) -> ComingCommit | None:
    transactions = (
        tracking.transactions_of_this_context()
        if using is None
        else tracking.transactions_on(using)
    )
    waits = [
        _Wait(outer, transaction.level)
        for transaction in transactions
        if not transaction.link.subordinate and (outer := _outermost(transaction))
    ]
    below = [transaction.level for transaction in transactions if transaction.link.subordinate]
    return ComingCommit(waits, below) if waits else None


class ComingCommit:
    """The moment at which all the work around one point in the code will have committed."""

    def __init__(self, waits: list[_Wait], below_sessions: list[Level]) -> None:
        self._waits = waits
        # A session knows nothing of a savepoint that was made on its connection.
        self._savepoints = [each for level in below_sessions for each in level.chain()[1:]]

    @property
    def has_passed(self) -> bool:
        return any(wait.outer.closed for wait in self._waits)

    def hold(self, callback: Callable[[], object]) -> None:
        unreleased = [callback]

        def release(link: Link) -> None:
            if self._has_succeeded():
                # Two threads may each end a transaction, and both find that it was the last.
                with suppress(IndexError):
                    link.ready.append(unreleased.pop())

        for wait in self._waits:
            link = wait.outer.transaction.link
            link.prepare_callbacks()
            wait.outer.on_close.append(partial(release, link))
        if publication := publications.in_progress():
            publication.postponed = True
        stream.postponed()

    def _has_succeeded(self) -> bool:
        if not all(wait.outer.closed for wait in self._waits):
            return False
        if any(savepoint.rolled_back for savepoint in self._savepoints):
            return False
        wrote = any(wait.stands and wait.outer.transaction.has_written for wait in self._waits)
        return all(wait.stands or (wrote and wait.was_bystander) for wait in self._waits)


class _Wait(NamedTuple):
    outer: Level
    """The level whose end is the commit."""
    level: Level
    """The level of the call."""

    @property
    def stands(self) -> bool:
        # Closing a transaction that only read undoes nothing.
        return not self._undone() or (
            self._only_root_undone() and self.level.transaction.closed_unwritten
        )

    @property
    def was_bystander(self) -> bool:
        """A read began it and it never wrote, as on a replica. Pools roll those back."""
        transaction = self.level.transaction
        untouched = not (transaction.root.origin.explicit or transaction.has_written)
        return untouched and self._only_root_undone()

    def _undone(self) -> list[Level]:
        chain = self.level.chain()
        return [each for each in chain[chain.index(self.outer) :] if each.rolled_back]

    def _only_root_undone(self) -> bool:
        return self._undone() == [self.level.transaction.root]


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
