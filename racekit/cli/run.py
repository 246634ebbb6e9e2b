"""`racekit run`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from racekit.findings import Kind
from racekit.lab.isolation import Isolation


def run(
    scenario: Annotated[str, Argument(help="A bundled scenario's name, or a script's path.")],
    strategy: Annotated[
        str | None, Option(metavar="NAME", help="How the job is enqueued.  [default: direct]")
    ] = None,
    fault: Annotated[
        str | None, Option(metavar="NAME", help="What else goes wrong.  [default: none]")
    ] = None,
    isolation: Annotated[
        Isolation | None, Option(case_sensitive=False, help="[default: read-committed]")
    ] = None,
    replay: Annotated[str | None, Option(metavar="TOKEN", help="Repeat one schedule.")] = None,
    step: Annotated[
        bool, Option("--step", help="Advance by key press, with time to look through psql.")
    ] = False,
    pause: Annotated[
        list[str] | None,
        Option(metavar="POINT=DURATION", help="Hold a point in real time, as in before-commit=2s."),
    ] = None,
    free: Annotated[
        int | None, Option(metavar="N", min=1, help="Run N times unsteered, and count the bug.")
    ] = None,
    expect: Annotated[
        Kind | None, Option(case_sensitive=False, help="Exit 0 only if this kind is found.")
    ] = None,
    trace: Annotated[
        Path | None, Option(metavar="FILE", help="Write the shown schedule's causal log.")
    ] = None,
    max_schedules: Annotated[
        int, Option(metavar="N", min=1, help="Stop the search after this many orders.")
    ] = 10_000,
    timeout: Annotated[
        float, Option(metavar="SECONDS", min=0.01, help="A step that takes longer is a hang.")
    ] = 10,
    dsn: Annotated[
        str | None, Option(metavar="URL", help="Use this server, in a scratch database.")
    ] = None,
    postgres: Annotated[
        Literal["local", "docker", "embedded"] | None,
        Option(case_sensitive=False, help="Where a throwaway server comes from."),
    ] = None,
    json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Run a scenario on PostgreSQL in every order, and show what goes wrong."""
    from racekit.cli.running import Request, carry_out

    request = Request(
        scenario=scenario,
        strategy=strategy,
        fault=fault,
        isolation=isolation,
        replay=replay,
        step=step,
        pause=pause or [],
        free=free,
        expect=expect,
        trace=trace,
        max_schedules=max_schedules,
        timeout=timeout,
        dsn=dsn,
        postgres=postgres,
        json=json,
    )
    raise typer.Exit(carry_out(request))
