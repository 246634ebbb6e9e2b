"""Finds, for each job class, a cluster of successes far faster than its useful path."""

from __future__ import annotations

import itertools
from collections.abc import Mapping

from racekit.logs.analysis import DURATION_STEP
from racekit.logs.engine import Database

_FEWEST_JOBS = 6
_VALLEY_BINS = 2
_FAR = 6
"""The useful path is at least this many bins, about 2.3 times, above the cluster's edge."""
_APART = 10
"""The middles of the two clusters are at least this many bins, about 4 times, apart."""


def find_speeds(database: Database) -> None:
    rows = database.execute(
        "SELECT class, floor(ln(greatest(duration, 1)) / ln(?))::INTEGER, count(*) FROM overview "
        "WHERE duration IS NOT NULL AND class IS NOT NULL GROUP BY ALL ORDER BY ALL",
        [DURATION_STEP],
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
    useful = _quantile(bins, 0.8)

    def crowd(first: int) -> int:
        return sum(bins.get(first + offset, 0) for offset in range(_VALLEY_BINS))

    def is_valley(edge: int) -> bool:
        below = max(map(crowd, range(min(bins) - 1, edge - _VALLEY_BINS + 1)), default=0)
        # One stray job at the thin end of a large, smooth spread is no cluster.
        spread = sum(jobs for number, jobs in bins.items() if edge <= number < edge + _FAR)
        lonely = below < 3 and spread > total * 0.5 and total > 50
        # In a large sample, a dip must also be deeper than three standard deviations of chance.
        chance = 3 * below**0.5 if total > 50 else 0
        return below > 0 and crowd(edge) * 2 <= below - chance and not lonely

    def separates(edge: int) -> bool:
        fast = {number: jobs for number, jobs in bins.items() if number <= edge}
        slow = {number: jobs for number, jobs in bins.items() if number > edge}
        return _quantile(slow, 0.5) - _quantile(fast, 0.5) >= _APART

    edges = range(min(bins) + 1, useful - _FAR + 1)
    valleys = [edge for edge in edges if is_valley(edge) and separates(edge)]
    if not valleys:
        return None
    # Beside a tall cluster, the foot of the useful path passes for a valley too.
    last_run = next(edge for edge in reversed(valleys) if edge - 1 not in valleys)
    emptiest = min(reversed(range(last_run, valleys[-1] + 1)), key=crowd)
    return float(DURATION_STEP ** (emptiest + 1))


def _quantile(bins: Mapping[int, int], share: float) -> int:
    numbers, wanted = sorted(bins), sum(bins.values()) * share
    passed = itertools.accumulate(bins[number] for number in numbers)
    return next(number for number, jobs in zip(numbers, passed, strict=True) if jobs >= wanted)
