"""A transaction and its savepoints, as the probes have seen them."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from racekit.probes.links import Link

_numbers = itertools.count(1)


class Level:
    """The stretch of a transaction that one rollback would undo: all of it, or a savepoint."""

    __slots__ = ("name", "parent", "rolled_back", "transaction", "written")

    def __init__(self, transaction: Transaction, parent: Level | None, name: str | None) -> None:
        self.transaction = transaction
        self.parent = parent
        self.name = name
        self.written: dict[str | None, None] = {}
        self.rolled_back = False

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
    __slots__ = ("ended", "level", "link", "number", "on_end", "prepared", "root")

    def __init__(self, link: Link) -> None:
        self.link = link
        self.number = next(_numbers)
        self.root = self.level = Level(self, None, None)
        self.ended = False
        self.prepared = False
        self.on_end: list[Callable[[], None]] = []

    def savepoint(self, name: str) -> None:
        self.level = Level(self, self.level, name)

    def release(self, name: str) -> None:
        while self.level.parent:
            released, self.level = self.level, self.level.parent
            self.level.written.update(released.written)
            if released.name == name:
                return

    def rollback_to(self, name: str) -> None:
        level = self.level
        while level.parent and level.name != name:
            level = level.parent
        level.rolled_back = True
        if level.parent is None:
            # The savepoint is older than the tracking, so it encloses all that was seen.
            self.root = level = Level(self, None, None)
        self.level = Level(self, level.parent or level, name)

    def end(self, *, committed: bool) -> None:
        self.ended = True
        self.root.rolled_back = not committed
