"""A transaction as the log tells it: only if it has a job, and with only the writes that count.

The checker takes every write in a logged transaction to count for all of its jobs. The rule does
not: a later write can count for one job and not for the next. So a job that is published before
any write gets a logged transaction to itself, with a name such as `t7.12`.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from time import time

from racekit.events import EventKind
from racekit.probes.publications import Publication
from racekit.probes.transactions import Level
from racekit.recorder.limit import Limit
from racekit.recorder.log import Line, Log, contained
from racekit.rule.judging import Exposure

_MOST_FOLLOWERS = 100


@dataclass(eq=False)
class PendingEnqueue:
    """The lines of one enqueue call, until it is known whether and where to log them."""

    lines: list[Line]
    limit: Limit | None
    jobs: list[Publication] = field(default_factory=list)
    """The job of each line."""
    unlogged: int = 0
    """How many later jobs found no room to wait. They count as dropped if this one is unsafe."""
    candidates: list[LoggedTransaction] = field(default_factory=list)
    """The transactions that hold it back. The first of them to write will log it."""

    def admitted(self) -> list[Line]:
        if self.limit is None:
            return self.lines
        admitted = self.limit.admit(self.lines[0].fields.get("site"), len(self.lines))
        self.limit.drop(self.unlogged)
        return self.lines[:admitted]


class LoggedTransaction:
    def __init__(self, log: Log, exposure: Exposure, first: PendingEnqueue, *, held: bool) -> None:
        """With `held`, nothing is logged until `release`."""
        self.exposure, self.first = exposure, first
        self.transaction = transaction = exposure.level.transaction
        self.rows_told = False
        """Whether it has named a row that its first job is about."""
        self.is_whole = True
        """Whether it has left out no write, so that later jobs can join it."""
        self._log, self._process, self._dropped = log, log.process(), False
        self._name = f"t{transaction.number}"
        if transaction.followers:
            self._name += f".{exposure.enqueue.order}"
        self._held: list[Line] | None = [] if held else None
        self._levels = {transaction.root}
        """The open levels that it has told of."""
        self._tables: dict[object, Level] = {}
        """Where it has told of a write to each table."""
        transaction.followers = (*transaction.followers[-_MOST_FOLLOWERS:], self._follow)
        if held:
            first.candidates.append(self)

    @property
    def is_open(self) -> bool:
        return self._is_ours and not self.transaction.ended

    @property
    def has_writes(self) -> bool:
        return any(not level.undone for level in self._tables.values())

    def begin(self, fields: dict[str, object]) -> None:
        self._tell(Line(EventKind.BEGIN, self.transaction.root.time or time(), fields))

    def write(self, level: Level, line: Line) -> None:
        """A table is told once, unless a rollback has undone that write."""
        table = line.fields.get("table")
        if "entity" in line.fields or table not in self._tables or self._tables[table].undone:
            self.tell_in(level, [line])
            if table not in self._tables or self._tables[table].undone:
                self._tables[table] = level

    def tell_in(self, level: Level, lines: list[Line]) -> None:
        """Savepoints are told only when something happens inside them."""
        for enclosing in level.chain():
            if not enclosing.closed and enclosing not in self._levels:
                self._levels.add(enclosing)
                self._tell(Line(EventKind.SAVEPOINT, enclosing.time, {"savepoint": enclosing.name}))
        for line in lines:
            self._tell(line)

    def release(self) -> None:
        """Log what was held, here and in none of the other candidates."""
        if (held := self._held) is None:
            return
        for other in self.first.candidates:
            other._dropped = other is not self
        if not (admitted := self.first.admitted()):
            self._dropped = True
            return
        self._held, refused = None, set(map(id, self.first.lines[len(admitted) :]))
        for line in held:
            if id(line) not in refused:
                self._tell(line)

    @property
    def _is_ours(self) -> bool:
        """What a parent process began to tell, its child does not finish."""
        return not self._dropped and self._process is self._log.process()

    def _tell(self, line: Line) -> None:
        if self._held is not None:
            self._held.append(line)
        else:
            self._log.write(line, self._name)

    @contained
    def _follow(self, kind: EventKind, savepoint: str | None) -> None:
        transaction = self.transaction
        if not self._is_ours:
            return
        if transaction.ended:
            self._end(kind)
        elif (closed := transaction.last_closed) and closed in self._levels:
            self._tell(Line(kind, time(), {"savepoint": savepoint}))
            self._levels = {level for level in self._levels if not level.closed}
            if kind is EventKind.ROLLBACK_TO:
                # The savepoint stays open, as a fresh level.
                self._levels |= {transaction.root, transaction.level}

    def _end(self, kind: EventKind) -> None:
        now, since = time(), self.transaction.ending_since
        took = round((now - since) * 1e6) if since and kind is EventKind.COMMIT else None
        self._tell(Line(kind, now, {"took": took}))
        if self._held is not None:
            self.first.candidates.remove(self)
            # No candidate wrote, so the job was safe. The mode "all" logs those too.
            if self.first.limit is None and not self.first.candidates:
                self.release()
            elif self.first.limit and not self.first.candidates:
                self.first.limit.pass_safe(len(self.first.lines))
