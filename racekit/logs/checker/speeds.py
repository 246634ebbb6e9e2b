"""Finds, for each job class, a cluster of successes far faster than its useful path."""

from __future__ import annotations

import itertools
from collections.abc import Mapping

from racekit.logs.engine import Database

_STEP = 1.15
"""Durations are counted in bins, each this much longer than the last."""
_FEWEST_JOBS = 6
_VALLEY_BINS = 2
_FAR = 6
"""The useful path is at least this many bins, about 2.3 times, above the cluster's edge."""


def find_speeds(database: Database) -> None:
    rows = database.execute(
        "SELECT class, floor(ln(greatest(duration, 1)) / ln(?))::INTEGER, count(*) FROM overview "
        "WHERE duration IS NOT NULL AND class IS NOT NULL GROUP BY ALL ORDER BY ALL",
        [_STEP],
    ).fetchall()
    limits = {
        job_class: fast_below({number: jobs for _, number, jobs in bins})
        for job_class, bins in itertools.groupby(rows, lambda row: row[0])
    }
    database.execute(
        "CREATE TABLE speeds AS "
        "SELECT unnest(?::UBIGINT[]) AS class, unnest(?::DOUBLE[]) AS fast_below",
        [list(limits), list(limits.values())],
    )


def fast_below(bins: Mapping[int, int]) -> float | None:
    """The duration at the emptiest valley between two clusters, or None if there is only one."""
    total = sum(bins.values())
    if total < _FEWEST_JOBS:
        return None
    passed = itertools.accumulate(bins[number] for number in sorted(bins))
    useful = next(n for n, jobs in zip(sorted(bins), passed, strict=True) if jobs >= total * 0.8)

    def crowd(first: int) -> int:
        return sum(bins.get(first + offset, 0) for offset in range(_VALLEY_BINS))

    def is_valley(edge: int) -> bool:
        below = max(map(crowd, range(min(bins) - 1, edge - _VALLEY_BINS + 1)), default=0)
        # One stray job at the thin end of a large, smooth spread is no cluster.
        spread = sum(jobs for number, jobs in bins.items() if edge <= number < edge + _FAR)
        lonely = below < 3 and spread > total * 0.5 and total > 50
        return below > 0 and crowd(edge) * 2 <= below - below**0.5 * (total > 50) * 3 and not lonely

    valleys = [edge for edge in range(min(bins) + 1, useful - _FAR + 1) if is_valley(edge)]
    if not valleys:
        return None
    return float(_STEP ** (max(valleys) + 1))
