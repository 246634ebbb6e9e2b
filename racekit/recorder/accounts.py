"""One transaction as the log tells it, with only the writes that count for the jobs in it.

The checker takes every write of a transaction to count for all of its jobs, and the rule does
not. So a job that was published before any write has an account to itself.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field

from racekit.events import EventKind
from racekit.probes.publications import Publication
from racekit.probes.units import Unit
from racekit.recorder.limit import Limit
from racekit.recorder.log import Line, Log
from racekit.recorder.work import Work


class Stretch:
    """A transaction or an open savepoint, with the first write to each table."""

    __slots__ = ("name", "time", "writes")

    def __init__(self, name: str | None, time: float) -> None:
        self.name, self.time = name, time
        self.writes: dict[Hashable, tuple[float, dict[str, str | None], Unit | None]] = {}


@dataclass(eq=False)
class Enqueue:
    publication: Publication
    work: Work
    wrote_in: frozenset[int]
    lines: list[Line]
    limit: Limit | None
    followers: int = 0
    """How many later jobs found no room to wait. They count as dropped if this one is unsafe."""
    held_by: list[Account] = field(default_factory=list)
    """While it is not known which transaction to log it in, if any: the candidates."""

    def admitted(self) -> list[Line]:
        if self.limit is None:
            return self.lines
        admitted = self.limit.admit(self.lines[0].fields.get("site"), len(self.lines))
        self.limit.drop(self.followers)
        return self.lines[:admitted]


class Account:
    def __init__(self, log: Log, name: str, begin: Line, first: Enqueue, *, held: bool) -> None:
        self.name, self.first, self.process = name, first, log.process()
        self.held: list[Line] | None = [] if held else None
        self.cancelled = False
        self.whole = True
        """Whether it has left out no write, so that later jobs can join it."""
        self._log = log
        # For each level that has been told, the tables that were written in it.
        self._tables: list[set[Hashable]] = [set()]
        self.tell(begin)
        if held:
            first.held_by.append(self)

    @property
    def is_current(self) -> bool:
        """What a parent process began to tell, its child does not finish."""
        return not self.cancelled and self.process is self._log.process()

    @property
    def has_writes(self) -> bool:
        return any(self._tables)

    def tell(self, line: Line) -> None:
        if self.held is not None:
            self.held.append(line)
        else:
            self._log.write(line, self.name)

    def enter(self, stretches: list[Stretch]) -> None:
        for stretch in stretches[len(self._tables) :]:
            self._tables.append(set())
            self.tell(Line(EventKind.SAVEPOINT, stretch.time, {"savepoint": stretch.name}))

    def write(self, stretches: list[Stretch], line: Line) -> None:
        table = line.fields.get("table")
        if "entity" in line.fields or not any(table in tables for tables in self._tables):
            self.enter(stretches)
            self._tables[-1].add(table)
            self.tell(line)

    def leave(self, depth: int, line: Line) -> None:
        """A release of, or a rollback to, the savepoint at this depth."""
        if depth < len(self._tables):
            inner, self._tables = self._tables[depth:], self._tables[:depth] or [set()]
            if line.kind is EventKind.RELEASE:
                self._tables[-1].update(*inner)
            elif depth:
                self._tables.append(set())
            self.tell(line)

    def release(self) -> None:
        """Log what was held, in this account and in no other that holds the same jobs."""
        if (held := self.held) is None:
            return
        for other in self.first.held_by:
            other.cancelled = other is not self
        if not (admitted := self.first.admitted()):
            self.cancelled = True
            return
        self.held, refused = None, set(map(id, self.first.lines[len(admitted) :]))
        for line in held:
            if id(line) not in refused:
                self.tell(line)
