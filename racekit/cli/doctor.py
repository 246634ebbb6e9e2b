"""`racekit doctor`."""

from __future__ import annotations

import os
import sys
from typing import Annotated

import typer
from typer import Option

from racekit.cli.database import connected
from racekit.cli.options import AsJson, Dsn, print_json
from racekit.durations import parse_duration
from racekit.errors import RacekitError

Jobs = list[str] | None


def doctor(
    dsn: Dsn = None,
    table: Annotated[str | None, Option(metavar="NAME", help="The jobs table.")] = None,
    seconds: Annotated[float, Option(min=0.1, max=3600, help="How long to watch it.")] = 10,
    claim: Annotated[str | None, Option(metavar="SQL", help="How workers find a job.")] = None,
    atomic: Annotated[Jobs, Option(metavar="JOB", help="Must not exist after a rollback.")] = None,
    independent: Annotated[Jobs, Option(metavar="JOB", help="Harmless after one.")] = None,
    rate: Annotated[
        float | None, Option(min=0.001, max=1e9, help="Jobs a second: project, with no database.")
    ] = None,
    keep: Annotated[
        str | None,
        Option(metavar="DURATION", help="With --rate: how long finished rows stay, as in 30d."),
    ] = None,
    updates: Annotated[
        int | None, Option(min=0, max=10**6, help="With --rate: updates of each job's row (2).")
    ] = None,
    json: AsJson = False,
) -> None:
    """Table or broker? Check a jobs table's vacuum health, or project it. It only reads."""
    from racekit.fixes.doctor import diagnosis, vacuum
    from racekit.fixes.doctor.measure import measure
    from racekit.reports import doctor as report

    if both := set(atomic or ()) & set(independent or ()):
        raise RacekitError(f"{min(both)} cannot be both --atomic and --independent.")
    jobs: dict[str, bool | None] = dict.fromkeys(atomic or (), True)
    jobs |= dict.fromkeys(independent or (), False)
    if rate is not None:
        # A DSN that is only in the environment was not meant for this command.
        if table or claim or dsn not in (None, os.environ.get("RACEKIT_DSN")):
            raise RacekitError(
                "--rate projects with no database. Leave out --dsn, --table and --claim."
            )
        subject, settings = "Projection, with PostgreSQL's default settings", vacuum.Autovacuum()
        load = vacuum.project_rate(
            rate, _seconds(keep or "0"), 2 if updates is None else updates, settings
        )
        checks = [
            diagnosis.churn_check(rate, load.dead_per_second),
            *diagnosis.vacuum_checks(load, settings, "jobs"),
        ]
        checks.append(diagnosis.retention_check(load.rows))
    elif keep is not None or updates is not None:
        raise RacekitError("--keep and --updates describe a projection, and need --rate.")
    elif not dsn:
        raise RacekitError("give --dsn URL to measure a table, or --rate N to project one.")
    else:
        with connected(dsn) as db:
            typer.echo(f"Watching for {seconds:g} s.", err=True)
            found = measure(db, table, seconds=seconds, claim=claim)
        heap = found.busiest
        subject = f"{heap.name}, with {heap.dead:,.0f} dead tuples now"
        if heap.name != found.table:
            subject = f"{found.table}, and for vacuum its partition {subject}"
        load = vacuum.project(
            heap.dead_per_second, heap.rows, heap.autovacuum, heap.width, heap.indexes
        )
        checks = [
            diagnosis.churn_check(found.jobs_per_second, found.dead_per_second),
            *diagnosis.vacuum_checks(load, heap.autovacuum, heap.name, heap.dead),
            *diagnosis.table_checks(found),
        ]
        ask = not (jobs or json) and sys.stdin.isatty() and sys.stdout.isatty()
        for job in found.job_types:
            question = f"Must {job!a} not exist if the write that caused it rolls back?"
            jobs.setdefault(job, typer.confirm(question, default=True) if ask else None)
    result = diagnosis.Diagnosis(subject, load, checks, diagnosis.place(jobs, load))
    if json:
        print_json(report.as_json(result))
    else:
        report.show(result)
    raise typer.Exit(result.status)


def _seconds(duration: str) -> float:
    if (seconds := parse_duration(duration)) is not None:
        return seconds
    raise RacekitError("--keep needs 0, or a number and a unit: 90s, 15m, 12h, 30d, 2w or 1y.")
