"""`racekit analyze`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer


def analyze(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Traces or plain causal logs.")
    ],
    as_json: Annotated[
        bool, typer.Option("--json", help="Print every finding as one JSON object.")
    ] = False,
) -> None:
    """Find jobs that ran before their commit, from logs alone."""
    from racekit import logs
    from racekit.reports import analysis as report

    analysis = logs.analyze(paths)
    if as_json:
        print(report.as_json(analysis))
    else:
        report.show(analysis)
    raise typer.Exit(analysis.exit_status)
