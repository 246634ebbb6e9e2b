"""Every command. Each imports its work only when it runs, so `--help` stays quick."""

from __future__ import annotations

from typing import Annotated

import typer

from racekit.cli import analyze, doctor, lab, queue, standalone


def _pass_on(context: typer.Context) -> None:
    raise typer.Exit(standalone.run(str(context.info_name), context.args))


app = typer.Typer(
    help="Reproduce, catch and fix background jobs that run before their transaction commits.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for _name, _summary in standalone.COMMANDS.items():
    _settings = {"allow_extra_args": True, "ignore_unknown_options": True}
    app.command(_name, help=_summary, add_help_option=False, context_settings=_settings)(_pass_on)
app.command()(lab.run)
app.command()(lab.matrix)
app.command("list")(lab.list_all)
app.command()(lab.new)
app.command()(analyze.analyze)
app.command()(doctor.doctor)
app.add_typer(queue.app, name="queue")


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(standalone.version_line())
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass
