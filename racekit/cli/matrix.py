"""`racekit matrix`."""

from __future__ import annotations

import sys
from contextlib import redirect_stdout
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
    print_json,
)
from racekit.findings import ExitStatus
from racekit.lab.isolation import Isolation
from racekit.output import write_text

Names = list[str] | None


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
    from racekit.postgres import open_server
    from racekit.reports import matrix as report
    from racekit.reports.html.matrix import as_html
    from racekit.reports.progress import counter

    cells: list[Cell] = []
    level = isolation or Isolation.READ_COMMITTED
    columns = faults.faults_named(names_in(fault) or faults.FAULTS)
    # Whatever a script prints must stay out of the JSON.
    with redirect_stdout(sys.stderr):
        loaded = map(scripts.load, dict.fromkeys(scenarios or ["checkout"]))
        tables = [(script, strategies_named(names_in(strategy), script)) for script in loaded]
        with (
            open_server(dsn, postgres) as server,
            open_broker(broker) as opened,
            counter("cells", len(columns) * sum(len(rows) for _, rows in tables)) as advance,
        ):
            for script, rows in tables:
                with open_experiment(script, server, level, timeout, opened) as lab:
                    for cell in compute(lab, rows, columns, max_schedules, with_stories=bool(html)):
                        cells.append(cell)
                        advance(cell)
    if markdown:
        write_text(markdown, report.as_markdown(cells))
    if html:
        write_text(html, as_html(cells, level))
    if json:
        print_json(report.as_json(cells))
    else:
        report.show(cells)
    undecided = any(cell.undecided for cell in cells)
    raise typer.Exit(ExitStatus.INCONCLUSIVE if undecided else ExitStatus.NOTHING_FOUND)
