"""Puts the checks together, for a table that was measured or for a rate of jobs."""

from __future__ import annotations

from dataclasses import dataclass

from racekit.doctor import checks
from racekit.doctor.checks import Check
from racekit.doctor.measure import Measurements
from racekit.doctor.placement import Jobs, Placement, place
from racekit.doctor.vacuum import Autovacuum, Projection, project, project_rate
from racekit.findings import ExitStatus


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
