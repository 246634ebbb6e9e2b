"""`racekit doctor`."""

from __future__ import annotations

import os
import sys
import time
from typing import Annotated

import typer
from typer import Option

from racekit.cli.options import AsJson, Dsn, connected, print_json, seconds_of
from racekit.errors import RacekitError

Jobs = list[str] | None


def doctor(
    dsn: Dsn = None,
    table: Annotated[str | None, Option(metavar="NAME", help="The jobs table.")] = None,
    watch: Annotated[
        str | None, Option(metavar="DURATION", help="How long to watch it.  [default: 10s]")
    ] = None,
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
        int | None, Option(min=0, max=10**6, help="With --rate: updates of each row.  [default: 2]")
    ] = None,
    json: AsJson = False,
) -> None:
    """Table or broker? Check a jobs table's vacuum health, or project it. It only reads."""
    from racekit.doctor import diagnosis
    from racekit.doctor.measure import measure
    from racekit.reports import doctor as report

    if both := set(atomic or ()) & set(independent or ()):
        raise RacekitError(f"{min(both)} cannot be both --atomic and --independent.")
    jobs = dict.fromkeys(atomic or (), True) | dict.fromkeys(independent or (), False)
    if rate is not None:
        # A DSN that is only in the environment was not meant for this command.
        if table or claim or watch or dsn not in (None, os.environ.get("RACEKIT_DSN")):
            raise RacekitError(
                "--rate projects with no database. Leave out --dsn, --table, --watch and --claim."
            )
        keep_seconds = seconds_of("--keep", keep or "0")
        result = diagnosis.of_rate(rate, keep_seconds, 2 if updates is None else updates, jobs)
    elif keep is not None or updates is not None:
        raise RacekitError("--keep and --updates describe a projection, and need --rate.")
    elif not dsn:
        raise RacekitError("give --dsn URL to measure a table, or --rate N to project one.")
    else:
        if not 0.1 <= (seconds := seconds_of("--watch", watch or "10s")) <= 3600:
            raise RacekitError("--watch must be from 100ms to 1h.")
        with connected(dsn) as db:
            found = measure(db, table, seconds=seconds, claim=claim, wait=_watch)
        if not (jobs or json) and sys.stdin.isatty() and sys.stdout.isatty():
            jobs = {job: _ask(job) for job in found.census.job_types}
        result = diagnosis.of_table(found, jobs)
    if json:
        print_json(report.as_json(result))
    else:
        report.show(result)
    raise typer.Exit(result.status)


def _watch(seconds: float) -> None:
    typer.echo(f"Watching for {seconds:g} s.", err=True)
    time.sleep(seconds)


def _ask(job: str) -> bool:
    question = f"Must {job!a} not exist if the write that caused it rolls back?"
    return typer.confirm(question, default=True)
