"""The command line. Commands import their work only when they run, so `--help` stays quick."""

from __future__ import annotations

import sys
from typing import Annotated

import typer

from racekit.cli import analyze, doctor, lab, queue
from racekit.errors import RacekitError
from racekit.findings import ExitStatus

app = typer.Typer(
    help="Reproduce, catch and fix background jobs that run before their transaction commits.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command()(lab.run)
app.command()(lab.matrix)
app.command("list")(lab.list_all)
app.command()(lab.new)
app.command()(analyze.analyze)
app.command()(doctor.doctor)
app.add_typer(queue.app, name="queue")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"racekit {version('racekit')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def main() -> None:
    try:
        app()
    except RacekitError as error:
        from racekit.reports.console import console, plain

        console(stderr=True).print(plain(f"racekit: {error}"), soft_wrap=True)
        sys.exit(ExitStatus.BAD_INPUT)
