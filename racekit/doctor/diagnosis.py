"""Puts the checks together, and answers "table or broker?" for each job."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from racekit.doctor import checks
from racekit.doctor.checks import Check
from racekit.doctor.measure import Measurements
from racekit.doctor.vacuum import MANY_DEAD, Autovacuum, Projection, project, project_rate
from racekit.findings import ExitStatus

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
    """A job that must roll back with its write needs a table. For the rest, vacuum decides."""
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
        return "depends", "no dead tuples were made while the doctor watched, HOT updates aside"
    return "either", "autovacuum keeps up, and the table is one thing fewer to run"


@dataclass(frozen=True)
class Diagnosis:
    subject: str
    projection: Projection
    checks: list[Check]
    placements: list[Placement]

    @property
    def status(self) -> ExitStatus:
        statuses = {check.status for check in self.checks}
        if "problem" in statuses:
            return ExitStatus.FOUND
        return ExitStatus.INCONCLUSIVE if "unknown" in statuses else ExitStatus.NOTHING_FOUND


def of_table(found: Measurements, jobs: Jobs) -> Diagnosis:
    heap, settings = found.busiest, found.busiest.autovacuum
    subject = f"{heap.name}, with {heap.dead:,.0f} dead tuples now"
    if found.is_partitioned:
        subject = f"{found.table}, and for vacuum its partition {subject}"
    load = project(
        heap.jobs_per_second, heap.dead_per_second, heap.rows, settings, heap.width, heap.indexes
    )
    results = [
        checks.churn(found.jobs_per_second, found.dead_per_second),
        checks.trigger(load, settings, heap.name),
        *checks.vacuum(load, settings, heap.name, heap.dead),
        checks.retention(found, load),
        checks.index(found),
        *checks.transactions(found),
    ]
    every_job = {**dict.fromkeys(found.census.job_types), **jobs}
    return Diagnosis(subject, load, results, place(every_job, load))


def of_rate(jobs_per_second: float, keep_seconds: float, updates: int, jobs: Jobs) -> Diagnosis:
    subject, settings = "Projection, with PostgreSQL's default settings", Autovacuum()
    if not keep_seconds:
        subject += ", if each row is deleted as it finishes (see --keep)"
    load = project_rate(jobs_per_second, keep_seconds, updates, settings)
    results = [
        checks.churn(jobs_per_second, load.dead_per_second),
        checks.trigger(load, settings, "jobs"),
        *checks.vacuum(load, settings, "jobs"),
        checks.bounded_retention(load.rows, load, settings),
    ]
    return Diagnosis(subject, load, results, place(jobs, load))
