"""The journal of a test, a fixture, or a request or job that a test set off."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from functools import cached_property
from types import FrameType
from typing import Any

from racekit.probes.callbacks import CommitHook
from racekit.probes.enqueues.read_bytecode import enqueued_by
from racekit.probes.publications import Publication
from racekit.probes.stacks import Stack
from racekit.probes.transactions import Level
from racekit.probes.units import Unit
from racekit.rule.allowing import Allowance, allowances
from racekit.rule.journal import Journal, ObservedEnqueue, Write

_MOST_ROWS = 2_000


@dataclass(eq=False)
class Registration:
    """A commit callback, as it was when the application registered it."""

    hook: CommitHook
    order: int
    stack: Stack
    level: Level | None
    cells: dict[str, tuple[Any, object]]
    """The callback's closure: each variable's cell, and its value at registration."""
    saved_instances: list[Any]
    deleted: str | None = None
    allowances: tuple[Allowance, ...] = field(default_factory=allowances.get)
    block: Level | None = None
    """The application's outermost level around it."""

    @cached_property
    def job(self) -> Publication | None:
        """What its code shows that it would publish."""
        return enqueued_by(self.hook.callback)


class GuardJournal(Journal):
    unit: Unit

    def __init__(self, unit: Unit) -> None:
        super().__init__(unit)
        self.test_frame: FrameType | None = None
        self.enqueues: list[ObservedEnqueue] = []
        self.enqueuing_calls: set[int] = set()
        self.is_exposed = False
        """Whether it has enqueued in a transaction that may be more than a test's wrapper."""
        self.repeats: dict[tuple[object, ...], int] = {}
        """How often each path has enqueued in each level."""
        self.held_by_wrapper: list[ObservedEnqueue] = []
        """What commit callbacks would have published at once, but for the test's wrapper."""
        self.registrations: list[Registration] = []
        self.outstanding: list[Registration] = []
        """Callbacks of the test's requests and jobs, which the test may yet run."""
        self.handed_over = False
        """Whether its callbacks are among a test's outstanding ones."""
        self.ended_block: Level | None = None
        self.rolled_back: list[Level] = []
        self.rows: deque[tuple[Write, list[object]]] = deque(maxlen=_MOST_ROWS)
        """Its latest writes in transactions, each with its parameters and the keys that it made."""

    def add(self, enqueue: ObservedEnqueue) -> None:
        self.enqueues.append(enqueue)
        self.enqueuing_calls.add(enqueue.call)
        self.is_exposed |= not all(chain[-1].origin.test_case for chain in enqueue.chains)

    def opened(self, level: Level) -> bool:
        return level.unit is self.unit

    def is_wrapper(self, level: Level) -> bool:
        """Tests are wrapped in many ways, but always from outside: by a fixture or a base class."""
        unit, origin = self.unit, level.origin
        if level.unit is not unit or origin.test_case or origin.unseen:
            return True
        # What a fixture leaves open is there to wrap the test.
        return unit.kind == "fixture" and unit.finished and not level.closed
