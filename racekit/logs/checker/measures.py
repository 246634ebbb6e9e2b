"""The distributions that a report plots. No verdict depends on them."""

from __future__ import annotations

from collections.abc import Collection

from racekit.logs.analysis import DURATION_STEP, Durations
from racekit.logs.engine import Database, sql


def durations(database: Database) -> list[Durations]:
    rows = database.execute(sql("checker/durations"), [DURATION_STEP]).fetchall()
    return [Durations(job, bins, fast_below) for job, bins, fast_below in rows]


def start_gaps(database: Database, findings: Collection[int]) -> list[int]:
    if not findings:
        return []
    rows = database.execute(sql("checker/start_gaps")).fetchall()
    return [gap for number, gap in rows if number in findings]
