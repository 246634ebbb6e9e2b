"""Which open transactions belong to the code that is running now.

A thread or task owns those that it has used, and a child task inherits those open at its start.
Work that a task hands to a thread pool shares them both ways, and what a child task leaves open
falls to its parent.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from contextvars import Context, ContextVar
from typing import TYPE_CHECKING, Any
from weakref import ref

from racekit.probes import stacks, units

if TYPE_CHECKING:
    from racekit.probes.transactions import Transaction

_claimed: ContextVar[tuple[Transaction, ...]] = ContextVar("racekit_transactions", default=())


class _ThisThread(threading.local):
    working_for: Any = None
    """The task that handed this thread its work."""


_thread = _ThisThread()


def claim(transaction: Transaction) -> None:
    claimed = _claimed.get()
    if transaction in claimed:
        return
    still_open = [transaction]
    for other in claimed:
        if not other.ended:
            still_open.append(other)
    _claimed.set(tuple(still_open))
    transaction.task = task = _running_task()
    if task:
        _add(_used_for(task), transaction)
        if unit := units.current():
            _add(unit.transactions, transaction)


def open_transactions() -> list[Transaction]:
    """Oldest first."""
    candidates = set(_claimed.get())
    if task := _running_task():
        candidates.update(_used_for(task))
    if unit := units.current():
        # What a finished task left open falls to the request or job that it worked for.
        candidates.update(t for t in unit.transactions if (user := t.task) and user.done())
    still_open = (t for t in candidates if not t.ended and t.link.open_transaction() is t)
    return sorted(still_open, key=lambda transaction: transaction.number)


def as_errand(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function that the current task is about to run on another thread."""
    if (task := _current_task()) is None:
        return function
    claimed, unit, stack = _claimed.get(), units.entered(), stacks.capture()

    def run(*args: Any) -> Any:
        outer, _thread.working_for = _thread.working_for, task
        token = _claimed.set(claimed)
        try:
            with units.entering(unit), stacks.continuing(stack):
                return function(*args)
        finally:
            _claimed.reset(token)
            _thread.working_for = outer

    return run


def adopt(child: Any) -> None:
    """Call this on a task that the current one has just made, as `gather` and `wait_for` do."""
    if (parent := _current_task()) is None:
        return
    weak_parent = ref(parent)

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


def _running_task() -> Any:
    return _thread.working_for or _current_task()


def _current_task() -> Any:
    asyncio: Any = sys.modules.get("asyncio.tasks")
    loop = asyncio and asyncio.events._get_running_loop()
    return asyncio.current_task(loop) if loop else None
