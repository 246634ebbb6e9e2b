"""`racekit run`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from racekit.cli.options import (
    AsJson,
    BrokerUrl,
    Html,
    Level,
    MaxSchedules,
    Postgres,
    ServerDsn,
    Timeout,
    names_in,
    output_file,
)
from racekit.findings import Kind


def run(
    scenario: Annotated[
        str, Argument(metavar="SCENARIO", help="A bundled scenario's name, or a script's path.")
    ],
    strategy: Annotated[
        str | None, Option(metavar="NAME", help="How the job is enqueued.  [default: direct]")
    ] = None,
    fault: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="What else goes wrong. With --search: several, or all."),
    ] = None,
    isolation: Level = None,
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
    search: Annotated[
        bool, Option("--search", help="Sample several requests and faults, and shrink a failure.")
    ] = False,
    seed: Annotated[int, Option(metavar="N", help="For --search.")] = 0,
    samples: Annotated[int, Option(metavar="N", min=1, help="For --search.")] = 300,
    expect: Annotated[
        Kind | None, Option(case_sensitive=False, help="Exit 0 only if this kind is found.")
    ] = None,
    trace: Annotated[
        Path | None,
        output_file("Write the shown schedule's causal log.", ".jsonl", ".json", ".log", ".trace"),
    ] = None,
    html: Html = None,
    broker: BrokerUrl = None,
    max_schedules: MaxSchedules = 10_000,
    timeout: Timeout = 30,
    dsn: ServerDsn = None,
    postgres: Postgres = None,
    json: AsJson = False,
) -> None:
    """Run a scenario on PostgreSQL in every order, and show what goes wrong."""
    from racekit.cli.running import carry_out, publish
    from racekit.lab.pauses import Pauses
    from racekit.lab.plan import RunPlan
    from racekit.lab.scheduling.tokens import Token

    plan = RunPlan(
        strategy=strategy,
        fault=",".join(names_in(fault)) or None,
        isolation=isolation,
        replay=None if replay is None else Token.parse(replay),
        pause=Pauses(pause or ()),
        free=free,
        search=search,
        seed=seed,
        samples=samples,
        expect=expect,
        broker=broker,
        max_schedules=max_schedules,
        timeout=timeout,
        step=step,
        trace=trace is not None,
    )
    report = carry_out(scenario, plan, dsn, postgres)
    raise typer.Exit(publish(report, expect=expect, html=html, trace=trace, json=json))
