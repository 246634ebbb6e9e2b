"""A transaction and its savepoints, as the probes have seen them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from racekit.probes.links import Link
    from racekit.probes.questions import Receipt

numbers = itertools.count(1)
"""Numbers transactions in the order in which they began."""


class Outcome(Enum):
    COMMITTED = auto()
    ROLLED_BACK = auto()
    UNKNOWN = auto()
    """It is over, but the client never learnt how: a COMMIT was cancelled or cut off, say."""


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

    __slots__ = (
        "changed",
        "closed",
        "name",
        "note",
        "on_close",
        "origin",
        "parent",
        "possible_writes",
        "rolled_back",
        "transaction",
        "written",
    )

    def __init__(
        self, transaction: Transaction, parent: Level | None, name: str | None, origin: Origin
    ) -> None:
        self.transaction = transaction
        self.parent = parent
        self.name = name
        self.written: dict[str | None, None] = {}
        """The tables that its statements named as targets. None stands for unnamed ones."""
        self.changed = False
        """Whether it has certainly written."""
        self.possible_writes: tuple[PossibleWrite, ...] = ()
        self.rolled_back = False
        self.closed = False
        self.on_close: dict[object, Callable[[], None]] = {}
        """What to call once the level has closed, by whom it is for."""
        self.origin = origin
        self.note: Any = None
        """What the guard saw when the level was opened."""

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
        self.closed = True
        parent.written.update(self.written)
        parent.changed |= self.changed
        if self.possible_writes:
            kept = parent.possible_writes + self.possible_writes
            parent.possible_writes = tuple(each for each in kept if each.wrote is not False)
        return parent


class Transaction:
    __slots__ = (
        "awaited",
        "doomed",
        "ended",
        "last_closed",
        "ledger",
        "level",
        "link",
        "may_have_ended",
        "may_have_rolled_back",
        "maybe_written",
        "number",
        "outcome",
        "prepared",
        "process",
        "question_due",
        "receipt",
        "root",
        "task",
    )

    def __init__(self, link: Link, origin: Origin) -> None:
        self.link = link
        self.number = next(numbers)
        self.root = self.level = Level(self, None, None, origin)
        self.ended = False
        self.outcome: Outcome | None = None
        self.prepared = False
        self.last_closed: Level | None = None
        self.maybe_written = origin.unseen
        """By something that no statement's text showed, such as a function."""
        self.question_due = origin.unseen
        """Whether the server could say something new about its possible writes."""
        if origin.unseen and link.physical:
            self.root.possible_writes = (PossibleWrite([ANY_STATEMENT]),)
        self.awaited = 0
        """How many callbacks wait for it. The server is asked about it only while some do."""
        self.doomed = False
        """It is known that it cannot commit, as when its connection was found dead."""
        self.may_have_ended = False
        """It has called a MySQL procedure, which may have committed for it."""
        self.may_have_rolled_back = False
        """MySQL gave an error that undoes either one statement or all, as its settings say."""
        self.receipt: Receipt | None = None
        """How to learn its outcome, should the answer to its COMMIT never come."""
        self.process: object = None
        """Stands for the process that used it last, so that a forked child can disown it."""
        self.task: Any = None
        """The asyncio task that used it last."""
        self.ledger: Any = None
        """What the recorder keeps about it."""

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
        level.rolled_back = level.closed = self.question_due = True
        self.last_closed = level
        if level.parent is None:
            # The savepoint is older than the tracking, so it encloses all that was seen.
            # What was taken for the root was really that savepoint.
            self.root = level.parent = Level(self, None, None, UNSEEN)
            self.root.on_close, level.on_close = level.on_close, {}
            if self.link.physical:
                self.root.possible_writes = (PossibleWrite([ANY_STATEMENT]),)
        self.level = Level(self, level.parent, name, level.origin)
        self.level.note = level.note

    def end(self, outcome: Outcome) -> None:
        self.ended, self.outcome, self.task, self.last_closed = True, outcome, None, self.root
        self.root.rolled_back = outcome is Outcome.ROLLED_BACK
        level = self.level
        while level.parent:
            level = level.close_into_parent()
        level.closed = True
