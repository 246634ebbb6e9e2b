"""Which open transactions belong to the code that is running now."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from racekit.probes.transactions import Transaction

# A tuple, so that a child task inherits what was open at its start and nothing later.
_claimed: ContextVar[tuple[Transaction, ...]] = ContextVar("racekit_transactions", default=())


def claim(transaction: Transaction) -> None:
    claimed = _claimed.get()
    if transaction not in claimed:
        _claimed.set((*(other for other in claimed if not other.ended), transaction))


def open_transactions() -> list[Transaction]:
    return [
        transaction
        for transaction in _claimed.get()
        if not transaction.ended and transaction.link.open_transaction() is transaction
    ]
