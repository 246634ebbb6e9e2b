"""Which open transactions belong to the code that is running now.

A thread or task owns those that it has used, and a child task inherits those open at its start.
Work that a task hands to a thread pool shares them both ways, and what a child task leaves open
falls to its parent. A forked child owns none of its parent's.

A thread, a pool's work item or a greenlet that is started inside a transaction does not own it,
but gets a `Loan` of it, so that its commit callbacks can wait. The guard follows such work by
its loan, and so a task gets one too, though it needs none to wait.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Sequence
from contextvars import Context, ContextVar
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import ref

from racekit.probes import stacks, stream, units

if TYPE_CHECKING:
    from racekit.probes.transactions import Transaction

_claimed: ContextVar[tuple[Transaction, ...]] = ContextVar("racekit_transactions", default=())


class _Errand(threading.local):
    working_for: Any = None
    """The task that handed this thread its work."""


_thread = _Errand()
_process = object()
loans: set[ref[Loan]] = set()
"""Those that may still be open. While there are none, a write need not look for its own."""
claimed = _claimed.get


class Work(NamedTuple):
    """What is being handed over."""

    way: str
    """In a user's words, such as "thread"."""
    function: object
    args: Sequence[Any] = ()
    runner: Any = None
    """The thread, greenlet or task, where the work has one to itself."""
    asked_at: stacks.Stack | None = None
    """For work that was put on a list earlier, and only starts now: the calls that listed it."""


class Loan:
    """The transactions that were open where a thread, a work item or a greenlet was started."""

    follower: Any = None
    """A listener's own record of the work, if it follows what the work does."""
    asked_to_wait = False
    """The borrower's next job goes through deferral, even if there is nothing left to wait for."""

    def __init__(self, transactions: list[Transaction]) -> None:
        self.transactions, self.unit = transactions, units.entered()
        self.borrower_wrote = False
        """If so, its jobs may be for its own rows, and the lender's rollback must not drop them."""


def claim(transaction: Transaction) -> None:
    """The running code is using this transaction, so it owns it from now on."""
    earlier = _claimed.get()
    if transaction in earlier:
        return
    still_open: tuple[Transaction, ...] = (transaction,)
    for other in earlier:
        if not other.ended:
            still_open += (other,)
    _claimed.set(still_open)
    transaction.process = _process
    transaction.task = task = _thread.working_for or _current_task()
    if task:
        _add(_used_for(task), transaction)
        if unit := units.current():
            _add(unit.transactions, transaction)


def open_transactions() -> list[Transaction]:
    """Those that the running code owns, oldest first."""
    still_open = [t for t in _owned() if t.link.open_transaction() is t]
    return sorted(still_open, key=attrgetter("number"))


def may_have_written() -> bool:
    """Whether the running code has written inside more than a `TestCase`. It asks no driver."""
    return any(t.has_written and not t.level.origin.test_case for t in _owned())


def upcoming_transactions() -> list[Transaction]:
    """Those of the `with connection:` blocks that the running code is in, not yet begun."""
    return [transaction for transaction in _owned() if transaction.link.upcoming is transaction]


def _owned() -> list[Transaction]:
    candidates = set(_claimed.get())
    if task := running_task():
        candidates.update(_used_for(task))
    if (unit := units.current()) and unit.transactions:
        # What a finished task left open falls to the request or job that it worked for.
        candidates.update(t for t in unit.transactions if (user := t.task) and user.done())
    return [
        (t.link.placeholder is t and t.link.upcoming) or t
        for t in candidates
        if not t.ended and t.process is _process
    ]


def lend(work: Work) -> Loan | None:
    """Call this where other work is started, and hand the result to `borrow`."""
    loan = current_loan()
    transactions = _owned() + [t for t in (loan.transactions if loan else ()) if not t.ended]
    for transaction in transactions:
        # By the time that the borrower registers a callback, the COMMIT may be under way.
        transaction.link.prepare_callbacks()
    return _awaitable(_offer(transactions, work))


def _offer(transactions: list[Transaction], work: Work) -> Loan | None:
    if not (transactions or (stream.on_handover and followed_loan())):
        return None
    loan = Loan(transactions)
    for hear in stream.on_handover:
        hear(loan, work)
    return loan


def _awaitable(loan: Loan | None) -> Loan | None:
    if loan:
        loans.add(ref(loan, loans.discard))
    return loan


def loan_for_task(work: Work) -> Loan | None:
    """Only a loan that is followed. A task's callbacks wait for what it has inherited."""
    if not stream.on_handover:
        return None
    loan = _offer(_owned(), work)
    return loan if loan and loan.follower else followed_loan()


def followed_loan() -> Loan | None:
    """The loan by which a listener follows the running code, if one does."""
    for runner in (running_task(), _runner()):
        loan: Loan | None = getattr(runner, "_racekit_loan", None)
        if loan and loan.follower:
            return loan
    return None


def note_wait() -> None:
    if stream.on_handover and (loan := followed_loan()):
        loan.asked_to_wait = True


def borrow(runner: Any, loan: Loan | None) -> None:
    """`runner` is a thread, a greenlet or a task that is about to start."""
    runner._racekit_loan = loan


def on_loan(function: Callable[..., Any], args: Sequence[Any] = ()) -> Callable[..., Any]:
    """Wrap a function that a pool is about to run on one of its threads."""
    loan = lend(Work("thread pool", function, args))

    def run(*args: Any, **kwargs: Any) -> Any:
        runner = _runner()
        try:
            borrow(runner, loan)
            return function(*args, **kwargs)
        finally:
            borrow(runner, None)

    return run


def current_loan() -> Loan | None:
    runner = _runner()
    loan: Loan | None = getattr(runner, "_racekit_loan", None)
    if not hasattr(runner, "_racekit_loan") and type(runner).__module__ == "greenlet":
        # No probe sees a bare greenlet start, but its parent is still waiting where it did.
        lent = (runner.parent.gr_context or {}).get(_claimed, ())
        loan = _awaitable(Loan(list(lent))) if lent else None
        borrow(runner, loan)
    # A server starts its threads when it needs them, and then keeps them for other requests.
    if loan is None or _thread.working_for or units.entered() not in (None, loan.unit):
        return None
    loan.transactions = [t for t in loan.transactions if not t.ended and t.process is _process]
    if not loan.transactions:
        loans.discard(ref(loan))
    return loan


def note_write() -> None:
    if loan := current_loan():
        loan.borrower_wrote = True


def _runner() -> Any:
    """The running greenlet, or else the running thread."""
    module: Any = sys.modules.get("greenlet")
    greenlet = module.getcurrent() if hasattr(module, "getcurrent") else None
    # Async SQLAlchemy makes a greenlet for each call, which is no work of its own.
    while getattr(greenlet, "__sqlalchemy_greenlet_provider__", False):
        greenlet = greenlet.parent  # type: ignore[union-attr]
    if greenlet is not None and greenlet.parent is not None:
        return greenlet
    return threading.current_thread()


def _forget_the_parents() -> None:
    global _process
    _process = object()
    _claimed.set(())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_the_parents)


def as_errand(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function that the current task is about to run on another thread."""
    if (task := _current_task()) is None:
        return function
    owned, unit, stack = _claimed.get(), units.innermost(), stacks.capture()

    def run(*args: Any) -> Any:
        outer, _thread.working_for = _thread.working_for, task
        token = _claimed.set(owned)
        try:
            with units.entering(unit), stacks.continuing(stack):
                return function(*args)
        finally:
            _claimed.reset(token)
            _thread.working_for = outer

    run.func = function  # type: ignore[attr-defined]  # As a partial has, so that it can be named.
    return run


def adopt(child: Any) -> None:
    """Call this on a task that the current one has just made, as `gather` and `wait_for` do."""
    if (parent := _current_task()) is None:
        return
    weak_parent = ref(parent)
    for transaction in _claimed.get():
        # By the time that the child registers a callback, the COMMIT may be under way.
        if not transaction.ended:
            transaction.link.prepare_callbacks()

    def hand_back(child: Any) -> None:
        for transaction in getattr(child, "_racekit_transactions", ()):
            # A task that is still running may have taken it over.
            user, parent = transaction.task, weak_parent()
            if parent and user and user.done() and not transaction.ended:
                _add(_used_for(parent), transaction)

    if child.done():
        hand_back(child)
    else:
        # As the first callback, it runs before the one that wakes the parent.
        # A copy of the parent's context would keep its values alive for as long as the child.
        child.add_done_callback(hand_back, context=Context())


def _used_for(task: Any) -> list[Transaction]:
    """Kept on the task, since no context variable comes back from a thread or a child task."""
    used: list[Transaction] | None = getattr(task, "_racekit_transactions", None)
    if used is None:
        used = task._racekit_transactions = []
    return used


def _add(transactions: list[Transaction], transaction: Transaction) -> None:
    transactions[:] = [
        *(t for t in transactions if not t.ended and t is not transaction),
        transaction,
    ]


def running_task() -> Any:
    return _thread.working_for or _current_task()


def _current_task() -> Any:
    asyncio: Any = sys.modules.get("asyncio.tasks")
    loop = asyncio and asyncio.events._get_running_loop()
    return asyncio.current_task(loop) if loop else None
