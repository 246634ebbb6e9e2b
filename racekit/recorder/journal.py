"""The journal of a request, a job, or a thread or task that is in neither."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Hashable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from racekit.probes import units
from racekit.recorder.row_keys import Row, rows_named
from racekit.recorder.transactions import LoggedTransaction
from racekit.rule.journal import Journal, Write

# A daemon's journal lasts as long as its process, and so can one of its transactions.
_FEWEST_TO_PRUNE, _MOST_WRITES, _MOST_LOGGED = 16, 1_000, 100
_MOST_RECENT = 32
_numbers = itertools.count(1)


@dataclass(eq=False, slots=True)
class DeclaredWrite(Write):
    """A write of one known row: by its key, or as `observe(written=True)` has said."""

    entity: str | None = None
    state: str | None = None


class RecorderJournal(Journal):
    statements, statement_began = 0, 0.0
    has_worked = False
    """For a job: whether it has written or sent anything."""

    def __init__(self, unit: units.Unit | None) -> None:
        super().__init__(unit)
        if unit and unit.job and unit.job.job_id:
            self.actor = f"{unit.job.job_id}#{unit.attempt}"
        else:
            self.actor = f"{unit.kind if unit else 'thread'}-{next(_numbers)}"
        self.entity: str | None = None
        """For a job: the row that it is about."""
        self.logged: list[LoggedTransaction] = []
        self.recent: deque[tuple[Write, str, Any, Sequence[object]]] = deque(maxlen=_MOST_RECENT)
        """Its latest writes in a transaction, each with its text, parameters and new keys."""
        self.rows_read: set[Row] = set()
        self._prune_at = _FEWEST_TO_PRUNE

    def keep(self, write: Write, subject: Hashable) -> None:
        """Keep the first write to each subject that a connection has yet to commit or undo."""
        # The rule also asks whether anything was written before a transaction. The very first
        # write tells that, so it has a key of its own and is never replaced.
        key = (write.link, subject) if self.kept else None
        if like := self.kept.get(key):
            if _is_uncommitted(like):
                return
            del self.kept[key]
        elif len(self.kept) >= self._prune_at:
            self._prune()
        self.kept[key] = write

    def rows_written(self, *, latest_only: bool = False) -> dict[Row, Write]:
        """The rows that its recent uncommitted writes gave by key, each with its write."""
        found: dict[Row, Write] = {}
        for write, sql, params, made in list(self.recent)[-1:] if latest_only else self.recent:
            if write.table and _is_uncommitted(write):
                verb = sql.lstrip()[:6].lower()
                state = {"insert": "present", "delete": "missing"}.get(verb)
                named = [Row(write.table, str(key)) for key in made]
                for row in (*named, *rows_named(sql, params, write.table)):
                    keyed = DeclaredWrite(
                        write.order, write.link, write.levels, write.table, write.time
                    )
                    keyed.entity, keyed.state = row.entity, state
                    found.setdefault(row, keyed)
        return found

    def still_logged(self) -> list[LoggedTransaction]:
        self.logged = [each for each in self.logged[-_MOST_LOGGED:] if each.is_open]
        return self.logged

    def _prune(self) -> None:
        oldest, *others = self.kept.items()
        uncommitted = [item for item in others if _is_uncommitted(item[1])]
        self.kept = dict([oldest, *uncommitted[-_MOST_WRITES:]])
        self._prune_at = _FEWEST_TO_PRUNE + 2 * len(self.kept)


def _is_uncommitted(write: Write) -> bool:
    for level in write.levels:
        if level.transaction.ended or level.undone:
            return False
    return bool(write.levels)


_outside: ContextVar[RecorderJournal | None] = ContextVar("racekit_journal", default=None)


def current_journal() -> RecorderJournal:
    if unit := units.entered():
        return unit.state(RecorderJournal)
    if (journal := _outside.get()) is None:
        _outside.set(journal := RecorderJournal(None))
    return journal
