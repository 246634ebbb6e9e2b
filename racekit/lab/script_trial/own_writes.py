"""What a connection has written in its open transaction, which only it can see."""

from __future__ import annotations

from racekit.events import EventKind
from racekit.lab.setup.watched_rows import Watch, RowWrite

States = dict[tuple[Watch, str], str]


class OwnWrites:
    def __init__(self) -> None:
        self.states: States = {}
        """Replaced and never changed, so that a moment can keep the one that it saw."""
        self._savepoints: dict[str | None, States] = {}

    def add(self, write: RowWrite) -> None:
        self.states = self.states | {(write.watch, write.key): write.state}

    def follow(self, kind: EventKind, savepoint: str | None = None) -> None:
        if kind is EventKind.SAVEPOINT:
            self._savepoints[savepoint] = self.states
        elif kind is EventKind.ROLLBACK_TO:
            self.states = self._savepoints.get(savepoint, {})
        elif kind in (EventKind.COMMIT, EventKind.ROLLBACK, EventKind.CRASH):
            self.states = {}
