"""What can go wrong in a schedule besides the order of its steps, and where it strikes."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from racekit.errors import unknown


class Fault(NamedTuple):
    name: str
    summary: str
    needs: str = ""
    """What a scenario and its strategy must have for it to strike."""


_IN_TRANSACTION = "a request that enqueues inside a transaction and then commits it"
NONE = Fault("none", "Nothing but the order of steps varies.")
ROLLBACK = Fault(
    "rollback", "The request's transaction rolls back after the enqueue call.", _IN_TRANSACTION
)
SAVEPOINT_ROLLBACK = Fault(
    "savepoint-rollback",
    "A savepoint around the write and the enqueue call rolls back; the transaction commits.",
    _IN_TRANSACTION,
)
CRASH_AFTER_COMMIT = Fault(
    "crash-after-commit",
    "The request's process dies at some point after COMMIT.",
    "a request that commits",
)
BROKER_DOWN = Fault(
    "broker-down", "One publish is refused, or succeeds and loses its acknowledgement.", "a broker"
)
RELAY_CRASH = Fault("relay-crash", "The outbox relay dies at some step, and restarts.", "a relay")
WORKER_CRASH = Fault("worker-crash", "A worker dies at some step, and restarts.", "a worker")
REPLICA_LAG = Fault(
    "replica-lag", "The job reads from a replica that has not replayed the commit.", "a worker"
)
FAULTS = {
    fault.name: fault
    for fault in (
        *(NONE, ROLLBACK, SAVEPOINT_ROLLBACK, CRASH_AFTER_COMMIT),
        *(BROKER_DOWN, RELAY_CRASH, WORKER_CRASH, REPLICA_LAG),
    )
}


class RequestFailed(BaseException):
    """Not an Exception, so that a script's own `except Exception` cannot cancel the fault."""


class Crashed(BaseException):
    """Unwinds a dead actor's thread. Whatever it tries on the way out raises this again."""


class BrokerDown(ConnectionError):
    pass


def fault_named(name: str) -> Fault:
    if name not in FAULTS:
        raise unknown("fault", name, FAULTS)
    return FAULTS[name]


def faults_named(names: Iterable[str]) -> list[Fault]:
    """`all` stands for every one but `none`."""
    every = [fault for fault in FAULTS.values() if fault is not NONE]
    chosen = (every if name == "all" else [fault_named(name)] for name in names)
    return list(dict.fromkeys(chain.from_iterable(chosen)))


class Injector:
    """One trial's faults. Each strikes at most once, at the first chance that `wanted` picks.

    A point is one actor's n-th chance, so that it is the same place in every order.
    """

    def __init__(
        self,
        faults: Sequence[Fault] = (),
        wanted: Callable[[Fault, str], bool] | None = None,
    ) -> None:
        self.faults = [fault for fault in faults if fault is not NONE]
        self.chances: list[str] = []
        self.struck: dict[Fault, str] = {}
        self._wanted = wanted
        self._counts: Counter[tuple[Fault, str]] = Counter()

    @classmethod
    def at(cls, points: Mapping[Fault, str]) -> Injector:
        return cls(list(points), lambda fault, point: points[fault] == point)

    @property
    def points(self) -> tuple[tuple[str, str], ...]:
        """For a token. One that never struck has still shaped the steps, as by its savepoint."""
        return tuple((fault.name, self.struck.get(fault, "")) for fault in self.faults)

    def strikes(self, fault: Fault, actor: str) -> bool:
        if fault not in self.faults or fault in self.struck:
            return False
        self._counts[fault, actor] += 1
        point = f"{re.sub(r'[^a-z0-9]+', '_', actor)}_{self._counts[fault, actor]}"
        self.chances.append(point)
        if self._wanted and self._wanted(fault, point):
            self.struck[fault] = point
        return fault in self.struck
