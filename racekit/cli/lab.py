"""The lab's commands: `racekit run`, `matrix`, `list` and `new`."""

from __future__ import annotations

import shlex
import sys
from contextlib import redirect_stdout
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, BadParameter, Option

from racekit import lab
from racekit.cli.options import AsJson, Html, output_file, print_json
from racekit.durations import parse_duration
from racekit.findings import JSON_SCHEMA, ExitStatus, Kind
from racekit.lab.isolation import Isolation
from racekit.output import create_text, write_text


def _names_in(values: list[str] | None) -> list[str]:
    """The names given to an option that may be repeated, or take a list with commas."""
    return [name.strip() for value in values or () for name in value.split(",")]


def _step_limit(value: object) -> float:
    """The seconds of `--timeout`. A bare number is seconds, as in `race(timeout=...)`."""
    seconds = parse_duration(str(value)) or parse_duration(f"{value}s")
    if not seconds or seconds > 86_400:
        raise BadParameter("write a duration above 0 and up to a day, as in 30s.")
    return seconds


Names = list[str] | None
ServerDsn = Annotated[
    str | None,
    Option(metavar="URL", help="Use this server, in a scratch database.  [env var: RACEKIT_DSN]"),
]
Postgres = Annotated[
    Literal["local", "docker", "embedded"] | None,
    Option(case_sensitive=False, help="Where a throwaway server comes from."),
]
Level = Annotated[
    Isolation | None,
    Option(case_sensitive=False, help="Of every transaction.  [default: read-committed]"),
]
BrokerUrl = Annotated[
    str | None,
    Option("--broker", metavar="redis|URL", help="Use real Redis: a throwaway one, or this one."),
]
MaxSchedules = Annotated[int, Option(metavar="N", min=1, help="Stop after this many orders.")]
Timeout = Annotated[
    float,
    Option(metavar="DURATION", parser=_step_limit, help="A step that takes longer is a hang."),
]


def run(
    scenario: Annotated[
        str, Argument(metavar="SCENARIO", help="A bundled scenario's name, or a script's path.")
    ],
    strategy: Annotated[
        str | None, Option(metavar="NAME", help="How the job is enqueued.  [default: direct]")
    ] = None,
    fault: Annotated[
        Names,
        Option(metavar="NAME", help="What else goes wrong. With --search: several, or all."),
    ] = None,
    isolation: Level = None,
    replay: Annotated[str | None, Option(metavar="TOKEN", help="Repeat one schedule.")] = None,
    step: Annotated[
        bool, Option("--step", help="Advance by key press, with time to look through psql.")
    ] = False,
    pause: Annotated[
        Names,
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
    from racekit.lab.plan import Pauses, RunPlan
    from racekit.lab.scheduling.tokens import Token

    plan = RunPlan(
        strategy=strategy,
        fault=",".join(_names_in(fault)) or None,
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


def matrix(
    scenarios: Annotated[
        Names, Argument(metavar="SCENARIO...", help="Names or scripts.  [default: checkout]")
    ] = None,
    strategy: Annotated[Names, Option(metavar="NAME", help="Only this row. Repeatable.")] = None,
    fault: Annotated[Names, Option(metavar="NAME", help="Only this column. Repeatable.")] = None,
    markdown: Annotated[Path | None, output_file("Write the table as Markdown too.", ".md")] = None,
    html: Html = None,
    isolation: Level = None,
    broker: BrokerUrl = None,
    max_schedules: MaxSchedules = 10_000,
    timeout: Timeout = 30,
    dsn: ServerDsn = None,
    postgres: Postgres = None,
    json: AsJson = False,
) -> None:
    """Run every strategy against every fault, and say which to use."""
    from racekit.lab import faults, scripts
    from racekit.lab.experiment import open_experiment
    from racekit.lab.matrix import Cell, compute
    from racekit.lab.setup.brokers import open_broker
    from racekit.lab.strategies import strategies_named
    from racekit.postgres.sources import open_server
    from racekit.reports import matrix as report
    from racekit.reports.console import counter
    from racekit.reports.html.lab import matrix_page

    cells: list[Cell] = []
    level = isolation or Isolation.READ_COMMITTED
    columns = faults.faults_named(_names_in(fault) or faults.FAULTS)
    # Whatever a script prints must stay out of the JSON.
    with redirect_stdout(sys.stderr):
        loaded = map(scripts.load, dict.fromkeys(scenarios or ["checkout"]))
        tables = [(script, strategies_named(_names_in(strategy), script)) for script in loaded]
        with (
            open_server(dsn, postgres) as server,
            open_broker(broker) as opened,
            counter("cells", len(columns) * sum(len(rows) for _, rows in tables)) as advance,
        ):
            for script, rows in tables:
                with open_experiment(script, server, level, timeout, opened) as experiment:
                    for cell in compute(
                        experiment, rows, columns, max_schedules, with_stories=bool(html)
                    ):
                        cells.append(cell)
                        advance(cell)
    if markdown:
        write_text(markdown, report.as_markdown(cells))
    if html:
        write_text(html, matrix_page(cells, level))
    if json:
        print_json(report.as_json(cells))
    else:
        report.show(cells)
    undecided = any(cell.undecided for cell in cells)
    raise typer.Exit(ExitStatus.INCONCLUSIVE if undecided else ExitStatus.NOTHING_FOUND)


def list_all(json: AsJson = False) -> None:
    """Describe the bundled scenarios, and the strategies, faults and pause points."""
    from racekit.lab import faults, plan, scripts, strategies
    from racekit.reports.console import print_sections

    sections = {
        "scenarios": {name: scripts.load(name).summary for name in scripts.bundled()},
        "strategies": {name: s.__doc__ or "" for name, s in strategies.STRATEGIES.items()},
        "faults": {name: fault.summary for name, fault in faults.FAULTS.items()},
        "pause_points": plan.POINTS,
    }
    if json:
        print_json({"schema": JSON_SCHEMA, **sections})
    else:
        print_sections(sections)


def new(file: Annotated[Path, typer.Argument(help="Where to write the script.")]) -> None:
    """Write a working scenario script to edit."""
    template = files(lab).joinpath("template.py.txt").read_text("utf-8")
    create_text(file, template)
    # A bare name could be taken for a bundled scenario's.
    path = str(file) if file.suffix or file.parent.name else f"./{file}"
    typer.echo(f"Wrote {file}. Run it with: racekit run {shlex.quote(path)}")
