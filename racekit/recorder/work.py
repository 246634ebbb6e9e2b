"""What the recorder keeps about a request, a job, or a thread or task that is in neither."""

from __future__ import annotations

import itertools
from contextvars import ContextVar

from racekit.probes import units

_numbers = itertools.count(1)


class Work:
    __slots__ = ("entity", "has_enqueued", "name", "unit", "wrote_in")

    def __init__(self, unit: units.Unit | None) -> None:
        self.unit = unit
        if unit and unit.job and unit.job.job_id:
            self.name = f"{unit.job.job_id}#{unit.attempt}"
        else:
            self.name = f"{unit.kind if unit else 'thread'}-{next(_numbers)}"
        self.entity: str | None = None
        self.has_enqueued = False
        self.wrote_in: set[int] = set()
        """Transactions, or 0 for none. Two tell whether there was one besides any given one."""


_outside: ContextVar[Work | None] = ContextVar("racekit_work", default=None)


def current_work() -> Work:
    work: Work | None
    if unit := units.entered():
        if (work := unit.work) is None:
            work = unit.work = Work(unit)
    elif (work := _outside.get()) is None:
        _outside.set(work := Work(None))
    return work
