"""`after_commit`: run something once the work around it is visible to everyone."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar
from functools import partial
from inspect import isawaitable, iscoroutinefunction, signature
from typing import Any

from racekit.deferral import tracking
from racekit.deferral.holding import HeldCall, Wait
from racekit.probes import callbacks, context, publications, stream, transactions
from racekit.probes.links import Status
from racekit.probes.transactions import Transaction

_set_aside_below: ContextVar[int] = ContextVar("racekit_set_aside", default=0)


def after_commit(
    fn: Callable[..., object], /, *args: Any, using: object = None, **kwargs: Any
) -> None:
    """Call `fn(*args, **kwargs)` after the outermost commit, or now if no transaction is open.

    It waits for the transaction on `using`, or else for every transaction that this thread or
    task has open. It is dropped only if a write that it waited for is known to have rolled back.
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


def defer(callback: partial[object], using: object = None) -> bool:
    """Hold `callback` for the commit. Returns False, and does nothing, if there is none to come."""
    if commit := coming_commit(using):
        commit.hold(callback)
    return commit is not None


def coming_commit(using: object) -> ComingCommit | None:
    """Raises `UnknownTransactionError` if there may be a transaction that racekit cannot see."""
    if using is not None:
        return _commit_of([_wait_for(each) for each in tracking.transactions_on(using)])
    tracking.require_all_seen()
    return coming_commit_of_those_seen()


def coming_commit_of_those_seen() -> ComingCommit | None:
    context.note_wait()
    own = context.open_transactions() + context.upcoming_transactions()
    waits = [_wait_for(transaction) for transaction in own]
    if loan := context.current_loan():
        borrowed = (each for each in loan.transactions if each not in own and _is_open(each))
        waits += [_wait_for(transaction, loan) for transaction in borrowed]
    return _commit_of([wait for wait in waits if wait and not _is_passed_over(wait)])


def outside_open_transactions() -> AbstractContextManager[None]:
    """In this block, a callback waits only for transactions that begin in the block."""
    return publications.setting(_set_aside_below, next(transactions.numbers))


def _is_passed_over(wait: Wait) -> bool:
    number = wait.transaction.number
    # A callback may itself enqueue. If it was released past a transaction that only read, that
    # transaction must not hold the new enqueue either.
    has_had_its_turn = number < callbacks.released_at.get() and not wait.holds_a_write()
    return has_had_its_turn or number < _set_aside_below.get()


class ComingCommit:
    """The moment at which all the work around one point in the code will have committed."""

    def __init__(self, waits: list[Wait]) -> None:
        self._waits = waits

    @property
    def has_passed(self) -> bool:
        return any(wait.outer.closed for wait in self._waits)

    def includes(self, call: HeldCall) -> bool:
        """Whether that call cannot be dropped unless one that is held now would be too."""
        return {wait.transaction for wait in call.waits} <= {w.transaction for w in self._waits}

    def hold(self, callback: partial[object], name: str | None = None) -> HeldCall:
        """`name` is for the log, should the call go out in doubt."""
        if publication := publications.in_progress():
            publication.postponed = True
        stream.postponed()
        function = callback.func
        name = name or getattr(function, "__qualname__", type(function).__name__)
        (call := HeldCall(callback, self._waits, f"The deferred call of {name}")).hold()
        return call


def bind(fn: Callable[..., object], args: Any, kwargs: Any) -> partial[object]:
    if not callable(fn):
        raise TypeError(
            f"after_commit needs a function, not {type(fn).__name__}: write "
            "after_commit(task.delay, order_id), not after_commit(task.delay(order_id))"
        )
    check_arguments(fn, args, kwargs)
    return partial(fn, *args, **kwargs)


def check_arguments(fn: Callable[..., object], args: Any, kwargs: Any) -> None:
    """Raise the `TypeError` of a wrong call now, while the write can still be undone."""
    accepted = None
    # Some built-in functions have no signature. A decorator's may differ from what it wraps.
    with suppress(TypeError, ValueError):
        accepted = signature(fn, follow_wrapped=False)
    try:
        if accepted:
            accepted.bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"{getattr(fn, '__qualname__', fn)}(): {error}") from None


def _commit_of(waits: list[Wait | None]) -> ComingCommit | None:
    # A session's connection is no reason to wait by itself: the session may have joined a test's
    # wrapper, whose transaction never commits.
    found = [wait for wait in waits if wait]
    return ComingCommit(found) if any(not w.transaction.link.subordinate for w in found) else None


def _wait_for(transaction: Transaction, loan: context.Loan | None = None) -> Wait | None:
    """A wait for the transaction or, under a test's wrapper, for the first block inside it."""
    chain = transaction.level.chain()
    wrappers = [index for index, level in enumerate(chain) if level.origin.test_case]
    if not wrappers:
        return Wait(chain[-1], None, loan)
    # A session that has joined the wrapper commits for itself.
    if transaction.link.joined or wrappers[-1] == len(chain) - 1:
        return None
    return Wait(chain[-1], chain[wrappers[-1] + 1], loan)


def _is_open(borrowed: Transaction) -> bool:
    """Whether a borrowed transaction is open. Another thread owns it, so this changes nothing."""
    link = borrowed.link
    return link.upcoming is borrowed or bool(link.running) or link.status() is not Status.IDLE
