"""How many dead tuples a jobs table holds, and whether autovacuum can keep up."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

# A rule of thumb: from about here, a claim spends longer on dead rows than on its job.
MANY_DEAD = 100_000
_PAGE_BYTES = 8192
_TUPLE_OVERHEAD, _INDEX_ENTRY_BYTES = 28, 32


@dataclass(frozen=True)
class Autovacuum:
    """The defaults are PostgreSQL's own."""

    enabled: bool = True
    threshold: float = 50
    scale_factor: float = 0.2
    max_threshold: float = math.inf
    insert_threshold: float = 1000
    insert_scale_factor: float = 0.2
    naptime_seconds: float = 60
    cost_limit: float = 200
    cost_delay_ms: float = 2
    cost_of_a_page: float = 22
    """To read a page that is not cached, and dirty it."""

    def trigger(self, rows: float) -> float:
        return min(self.threshold + self.scale_factor * rows, self.max_threshold)


def settings_of(
    server: Mapping[str, str], own: Mapping[str, str], *, enabled: bool, frozen: float
) -> Autovacuum:
    """From the server's settings, the table's own, and the share of its pages that are frozen."""

    def number(name: str) -> float:
        setting = f"autovacuum_{name}"
        value = float(own.get(setting, server.get(setting, -1)))
        # For a cost, -1 means the setting of a manual VACUUM. For a threshold, it means never.
        return value if value >= 0 else float(server.get(name, math.inf))

    return Autovacuum(
        enabled=server["autovacuum"] == server["track_counts"] == "on" and enabled,
        threshold=number("vacuum_threshold"),
        scale_factor=number("vacuum_scale_factor"),
        max_threshold=number("vacuum_max_threshold"),
        insert_threshold=number("vacuum_insert_threshold"),
        insert_scale_factor=number("vacuum_insert_scale_factor") * (1 - frozen),
        naptime_seconds=number("naptime"),
        cost_limit=number("vacuum_cost_limit"),
        cost_delay_ms=number("vacuum_cost_delay"),
        cost_of_a_page=max(number("vacuum_cost_page_miss") + number("vacuum_cost_page_dirty"), 1),
    )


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


def project(
    jobs_per_second: float,
    dead_per_second: float,
    rows: float,
    settings: Autovacuum,
    width: float = 200,
    indexes: int = 2,
) -> Projection:
    trigger = settings.trigger(rows)
    if jobs_per_second:
        # Inserts start autovacuum too. Count at least one dead tuple for each, since every job
        # is deleted or updated in the end, even if none was while the doctor watched.
        inserts = settings.insert_threshold + settings.insert_scale_factor * rows
        trigger = min(trigger, inserts * max(dead_per_second / jobs_per_second, 1))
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
    return project(jobs_per_second, dead_per_second, jobs_per_second * keep_seconds, settings)
