"""Which open transactions belong to the code that is running now.

A thread or task owns those that it has used, and a child task inherits those open at its start.
Work that a task hands to a thread pool shares them both ways.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from racekit.probes import stacks, units

if TYPE_CHECKING:
    from racekit.probes.transactions import Transaction

_claimed: ContextVar[tuple[Transaction, ...]] = ContextVar("racekit_transactions", default=())
_brought_back: WeakKeyDictionary[Any, list[Transaction]] = WeakKeyDictionary()


@dataclass(slots=True)
class _Errand:
    task: Any
    shared: list[Transaction]


class _ThisThread(threading.local):
    errand: _Errand | None = None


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
    if errand := _thread.errand:
        _add(errand.shared, transaction)
    transaction.task = errand.task if errand else _current_task()
    if transaction.task and (unit := units.current()):
        _add(unit.transactions, transaction)


def open_transactions() -> list[Transaction]:
    """Oldest first."""
    candidates = set(_claimed.get())
    if errand := _thread.errand:
        candidates.update(errand.shared)
    elif task := _current_task():
        candidates.update(_brought_back.get(task, ()))
    if unit := units.current():
        # What a finished task left open falls to the request or job that it worked for.
        candidates.update(t for t in unit.transactions if (user := t.task) and user.done())
    still_open = (t for t in candidates if not t.ended and t.link.open_transaction() is t)
    return sorted(still_open, key=lambda transaction: transaction.number)


def as_errand(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function that the current task is about to run on another thread."""
    if (task := _current_task()) is None:
        return function
    errand = _Errand(task, _brought_back.setdefault(task, []))
    claimed, unit, stack = _claimed.get(), units.entered(), stacks.capture()

    def run(*args: Any) -> Any:
        outer, _thread.errand = _thread.errand, errand
        token = _claimed.set(claimed)
        try:
            with units.entering(unit), stacks.continuing(stack):
                return function(*args)
        finally:
            _claimed.reset(token)
            _thread.errand = outer

    return run


def _add(transactions: list[Transaction], transaction: Transaction) -> None:
    transactions[:] = [
        *(t for t in transactions if not t.ended and t is not transaction),
        transaction,
    ]


def _current_task() -> Any:
    asyncio: Any = sys.modules.get("asyncio.tasks")
    loop = asyncio and asyncio.events._get_running_loop()
    return asyncio.current_task(loop) if loop else None
