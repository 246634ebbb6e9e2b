"""A transaction and its savepoints, as the probes have seen them."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from racekit.probes.links import Link

_numbers = itertools.count(1)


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


EXPLICIT, IMPLICIT, UNSEEN = Origin(), Origin(explicit=False), Origin(explicit=False, unseen=True)


class Level:
    """The stretch of a transaction that one rollback would undo: all of it, or a savepoint."""

    __slots__ = (
        "closed",
        "name",
        "note",
        "on_close",
        "origin",
        "parent",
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
        self.rolled_back = False
        self.closed = False
        self.on_close: list[Callable[[], None]] = []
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
        return self.transaction.ended and not self.undone


class Transaction:
    __slots__ = (
        "closed_unwritten",
        "ended",
        "last_closed",
        "ledger",
        "level",
        "link",
        "maybe_written",
        "number",
        "prepared",
        "root",
        "task",
    )

    def __init__(self, link: Link, origin: Origin) -> None:
        self.link = link
        self.number = next(_numbers)
        self.root = self.level = Level(self, None, None, origin)
        self.ended = False
        self.prepared = False
        self.last_closed: Level | None = None
        self.maybe_written = origin.unseen
        """By something that no statement's text showed, such as a function."""
        self.closed_unwritten = False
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
            released, self.level = self.level, self.level.parent
            released.closed, self.last_closed = True, released
            self.level.written.update(released.written)
            if released.name == name:
                return

    def rollback_to(self, name: str) -> None:
        level = self.level
        while level.parent and level.name != name:
            level.closed, level = True, level.parent
        level.rolled_back = level.closed = True
        self.last_closed = level
        if level.parent is None:
            # The savepoint is older than the tracking, so it encloses all that was seen.
            self.root = Level(self, None, None, UNSEEN)
            level.on_close.clear()
        self.level = Level(self, level.parent or self.root, name, level.origin)
        self.level.note = level.note

    def end(self, *, committed: bool) -> None:
        self.ended, self.task, self.last_closed = True, None, self.root
        self.root.rolled_back = not committed
        level: Level | None = self.level
        while level:
            level.closed, level = True, level.parent
