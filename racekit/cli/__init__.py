"""The command line. Commands import their work only when they run, so `--help` stays quick."""

from __future__ import annotations

import sys

import typer

from racekit.cli import analyze
from racekit.errors import RacekitError
from racekit.findings import ExitStatus

app = typer.Typer(
    help="Reproduce, catch and fix background jobs that run before their transaction commits.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command()(analyze.analyze)


@app.callback()
def _options() -> None:
    pass


def main() -> None:
    try:
        app()
    except RacekitError as error:
        from racekit.reports.console import console, plain

        console(stderr=True).print(plain(f"racekit: {error}"), soft_wrap=True)
        sys.exit(ExitStatus.BAD_INPUT)
