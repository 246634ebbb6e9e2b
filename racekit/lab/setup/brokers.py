"""Where published messages wait. The scheduler decides which is taken next."""

from __future__ import annotations

from collections import Counter


class MemoryBroker:
    """In this process. A message is ready, then taken, until it is acknowledged or given back."""

    name = "in-process"

    def __init__(self) -> None:
        self._ready: Counter[str] = Counter()
        self._taken: Counter[str] = Counter()

    def clear(self) -> None:
        self._ready.clear()
        self._taken.clear()

    def publish(self, message: str) -> None:
        self._ready[message] += 1

    def take(self, message: str) -> bool:
        return _move(message, self._ready, self._taken)

    def acknowledge(self, message: str) -> None:
        _move(message, self._taken, Counter())

    def give_back(self, message: str) -> bool:
        """Its worker has died. Returns whether it was still unacknowledged."""
        return _move(message, self._taken, self._ready)


def _move(message: str, source: Counter[str], target: Counter[str]) -> bool:
    if present := source[message] > 0:
        source[message] -= 1
        target[message] += 1
    return present
