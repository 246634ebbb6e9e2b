"""How many dead tuples a jobs table holds, and whether autovacuum can keep up."""

from __future__ import annotations

import math
from dataclasses import dataclass

_PAGE_BYTES = 8192
_TUPLE_OVERHEAD, _INDEX_ENTRY_BYTES = 28, 32


@dataclass(frozen=True)
class Autovacuum:
    """The defaults are PostgreSQL's own."""

    enabled: bool = True
    threshold: float = 50
    scale_factor: float = 0.2
    max_threshold: float = math.inf
    naptime_seconds: float = 60
    cost_limit: float = 200
    cost_delay_ms: float = 2
    cost_of_a_page: float = 22
    """To read a page that is not cached, and dirty it."""


@dataclass(frozen=True)
class Projection:
    rows: float
    dead_per_second: float
    trigger: float
    """How many dead tuples make autovacuum start."""
    peak_dead: float | None
    """None if they grow without bound."""
    capacity: float | None
    """Dead tuples a second that one throttled worker can clear. None if it is not throttled."""

    @property
    def outruns(self) -> bool:
        return self.peak_dead is None


def project(
    dead_per_second: float, rows: float, settings: Autovacuum, width: float = 200, indexes: int = 2
) -> Projection:
    trigger = min(settings.threshold + settings.scale_factor * rows, settings.max_threshold)
    capacity = None
    if settings.cost_delay_ms > 0:
        pages = settings.cost_limit / settings.cost_delay_ms * 1000 / settings.cost_of_a_page
        capacity = pages * _PAGE_BYTES / (width + _TUPLE_OVERHEAD + indexes * _INDEX_ENTRY_BYTES)
    peak: float | None = None
    if dead_per_second == 0:
        peak = 0
    elif settings.enabled and dead_per_second <= (capacity or math.inf):
        # Autovacuum looks once each naptime, and more die while it works.
        each_nap = dead_per_second * settings.naptime_seconds
        at_start = (trigger // each_nap + 1) * each_nap
        peak = at_start * (1 + dead_per_second / (capacity or math.inf))
    return Projection(rows, dead_per_second, trigger, peak, capacity)


def project_rate(
    jobs_per_second: float, keep_seconds: float, updates_per_job: float, settings: Autovacuum
) -> Projection:
    """In the steady state, where rows are deleted as fast as they come."""
    dead_per_second = jobs_per_second * (updates_per_job + 1)
    return project(dead_per_second, jobs_per_second * keep_seconds, settings)
