"""A transaction and its savepoints, as the probes have seen them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, NamedTuple

from racekit.events import EventKind

if TYPE_CHECKING:
    from racekit.probes.links import Link
    from racekit.probes.questions import Receipt
    from racekit.probes.stacks import Stack
    from racekit.probes.units import Unit

numbers = itertools.count(1)
"""One sequence for levels, writes and enqueues, so that any two can be put in order."""


class Outcome(Enum):
    COMMITTED = auto()
    ROLLED_BACK = auto()
    UNKNOWN = auto()
    """It is over, but the client never learnt how: a COMMIT was cancelled or cut off, say."""


COMMITTED, ROLLED_BACK = Outcome.COMMITTED, Outcome.ROLLED_BACK
"""For the path that every statement takes: before Python 3.12, an enum's members are slow."""


class Origin(NamedTuple):
    """How a transaction or savepoint came to be open, as far as its probe can tell."""

    explicit: bool = True
    """A block or a BEGIN, as opposed to a transaction that the first statement started."""
    unseen: bool = False
    """It was already open when the probe first looked."""
    test_case: bool = False
    """The framework marks it as a test's wrapper."""
    name: str | None = None
    """The setting that opened it."""
    decorated: Callable[..., object] | None = None
    """The function that it is a decorator of."""
    on_server: bool = True
    """False for a nested block that makes no savepoint."""


EXPLICIT, IMPLICIT, UNSEEN = Origin(), Origin(explicit=False), Origin(explicit=False, unseen=True)
ANY_STATEMENT = "*"
"""In `PossibleWrite.functions`: the doubt is not about a function with a name."""


class PossibleWrite:
    """Statements whose text does not say whether they wrote, such as `SELECT pay(7)`.

    A connection's level and the session's level above it share one, so both get the answer.
    """

    __slots__ = ("functions", "wrote")

    def __init__(self, functions: Iterable[str]) -> None:
        self.functions = set(functions)
        self.wrote: bool | None = None
        """The server's answer, or None while there is none."""


class Level:
    """The stretch of a transaction that one rollback would undo: all of it, or a savepoint."""

    written = False
    """Whether it has run a statement that is a write by its text."""
    changed = False
    """Whether it has certainly written. A CALL or a DROP IF EXISTS, say, need not have."""
    possible_writes: tuple[PossibleWrite, ...] = ()
    rolled_back = False
    closed_at = 0
    """Its place in `numbers` when it was released, rolled back or committed."""

    # A listener that wants to know where levels come from fills these in.
    unit: Unit | None = None
    """The request, job or test that opened it."""
    stack: Stack = []  # noqa: RUF012
    time = 0.0

    def __init__(
        self, transaction: Transaction, parent: Level | None, name: str | None, origin: Origin
    ) -> None:
        self.transaction = transaction
        self.parent = parent
        self.name = name
        self.origin = origin
        self.opened_at = next(numbers)
        self.on_close: dict[object, Callable[[], None]] = {}
        """What to call once the level has closed, by whom it is for."""

    @property
    def closed(self) -> bool:
        return self.closed_at > 0

    def chain(self) -> list[Level]:
        """From the transaction's root down to this level."""
        levels = [self]
        while parent := levels[-1].parent:
            levels.append(parent)
        return levels[::-1]

    @property
    def undone(self) -> bool:
        level: Level | None = self
        while level and not level.rolled_back:
            level = level.parent
        return level is not None

    @property
    def committed(self) -> bool:
        return self.transaction.outcome is Outcome.COMMITTED and not self.undone

    @property
    def wrote(self) -> bool | None:
        """Whether it, or a level that has closed inside it, wrote. None if nobody has said."""
        if self.changed:
            return True
        answers = {each.wrote for each in self.possible_writes}
        return True if True in answers else None if None in answers else False

    def close_into_parent(self) -> Level:
        """Close a savepoint whose work now shares its parent's fate. Returns the parent."""
        parent = self.parent
        assert parent is not None
        self.closed_at = next(numbers)
        parent.written |= self.written
        parent.changed |= self.changed
        if self.possible_writes:
            kept = parent.possible_writes + self.possible_writes
            parent.possible_writes = tuple(each for each in kept if each.wrote is not False)
        return parent


class Transaction:
    ended = False
    outcome: Outcome | None = None
    last_closed: Level | None = None
    """The level that the latest release, rollback or commit closed."""
    prepared = False
    maybe_written = False
    """Whether something may have written that no statement's text showed, such as a function."""
    followers: tuple[Callable[[EventKind, str | None], None], ...] = ()
    """What to call at each of its later boundaries, with the savepoint's name if there is one."""

    ending_since = 0.0
    """If it has followers: the time just before the latest statement that may have ended it."""

    process: object = None
    """Stands for the process that used it last, so that a forked child can disown it."""
    task: Any = None
    """The asyncio task that used it last."""

    awaited = 0
    """How many callbacks wait for it. The server is asked about it only while some do."""
    question_due = False
    """Whether the server could say something new about its possible writes."""
    doomed = False
    """It is known that it cannot commit, as when its connection was found dead."""
    may_have_ended = False
    """It has called a MySQL procedure, which may have committed for it."""
    may_have_rolled_back = False
    """MySQL gave an error that undoes either one statement or all, as its settings say."""
    receipt: Receipt | None = None
    """How to learn its outcome, should the answer to its COMMIT never come."""

    def __init__(self, link: Link, origin: Origin) -> None:
        self.link = link
        self.root = self.level = root = Level(self, None, None, origin)
        self.number = root.opened_at
        if origin.unseen:
            self.maybe_written = self.question_due = True
            if link.physical:
                root.possible_writes = (PossibleWrite([ANY_STATEMENT]),)

    @property
    def has_written(self) -> bool:
        return self.maybe_written or any(level.written for level in self.level.chain())

    def savepoint(self, name: str, origin: Origin) -> None:
        self.level = Level(self, self.level, name, origin)

    def release(self, name: str) -> None:
        while self.level.parent:
            released = self.last_closed = self.level
            self.level = released.close_into_parent()
            if released.name == name:
                return

    def rollback_to(self, name: str) -> None:
        level = self.level
        while level.parent and level.name != name:
            level = level.close_into_parent()
        level.rolled_back = self.question_due = True
        level.closed_at, self.last_closed = next(numbers), level
        if level.parent is None:
            # The savepoint is older than the tracking, so it encloses all that was seen.
            # What was taken for the root was really that savepoint.
            self.root = level.parent = Level(self, None, None, UNSEEN)
            self.root.opened_at = level.opened_at
            self.root.on_close, level.on_close = level.on_close, {}
            if self.link.physical:
                self.root.possible_writes = (PossibleWrite([ANY_STATEMENT]),)
        # The savepoint itself stays, and what follows is in a fresh level of the same block.
        self.level = fresh = Level(self, level.parent, name, level.origin)
        fresh.unit, fresh.stack, fresh.time = level.unit, level.stack, level.time

    def end(self, outcome: Outcome) -> None:
        self.ended, self.outcome, self.task, self.last_closed = True, outcome, None, self.root
        self.root.rolled_back = outcome is ROLLED_BACK
        level = self.level
        while level.parent:
            level = level.close_into_parent()
        level.closed_at = next(numbers)
