"""Table or broker? Atomicity first, vacuum second."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from racekit.doctor.vacuum import MANY_DEAD, Projection

Answer = Literal["table", "broker", "either", "depends"]
Jobs = Mapping[str, bool | None]
"""For each job, whether it must not exist if the write that caused it rolls back."""


@dataclass(frozen=True)
class Placement:
    job: str
    atomic: bool | None
    answer: Answer
    reason: str


def place(jobs: Jobs, load: Projection) -> list[Placement]:
    otherwise, because = _by_vacuum(load)
    rest = "unknown" if otherwise == "depends" else otherwise
    answers: dict[bool | None, tuple[Answer, str]] = {
        True: ("table", "only a table can roll back with the write"),
        False: (otherwise, because),
        None: (
            "depends",
            f"table if it must not exist after a rollback, otherwise {rest}: {because}",
        ),
    }
    return [
        Placement(job, atomic, *answers[atomic])
        for job, atomic in (jobs or {"any job": None}).items()
    ]


def _by_vacuum(load: Projection) -> tuple[Answer, str]:
    if load.capacity and load.dead_per_second > load.capacity:
        return "broker", "dead tuples outrun autovacuum as it is set"
    if load.peak_dead is None or load.peak_dead > MANY_DEAD:
        return "either", "but a table only with the remedies above, or dead tuples pile up"
    if not load.dead_per_second:
        return "depends", "no dead tuples were made while the doctor watched"
    return "either", "autovacuum keeps up, and the table is one thing fewer to run"
