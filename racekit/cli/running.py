"""The terminal's side of `racekit run`. Apart from its options, so that `--help` stays quick."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import typer

from racekit.cli.options import print_json
from racekit.findings import ExitStatus, Kind, Moment, timeline_lines
from racekit.lab import scripts
from racekit.lab.exploration import Gate, Progress, tell_worst
from racekit.lab.outcomes import Interrupted, SearchResult
from racekit.lab.plan import Mode, RunPlan
from racekit.lab.runs import PreparedRun, open_scenario_run
from racekit.output import write_text
from racekit.postgres.server import Server
from racekit.postgres.sources import open_server
from racekit.reports import run as run_report
from racekit.reports.console import console, counter, plain
from racekit.reports.html.lab import run_page
from racekit.reports.run import RunReport

_COUNTED = {Mode.FREE: "unsteered runs", Mode.SEARCH: "cases tried"}


def carry_out(scenario: str, plan: RunPlan, dsn: str | None, postgres: str | None) -> RunReport:
    # Whatever a script prints must stay out of the JSON.
    with redirect_stdout(sys.stderr):
        script = scripts.load_any(scenario)
        with (
            open_server(dsn, postgres) as server,
            _open_run(script, plan, server) as run,
        ):
            with counter(_COUNTED.get(plan.mode, "orders tried"), plan.free) as advance:
                outcome = _until_interrupted(run, advance)
            with _stepping(run.scratch.psql_command if plan.step else None) as gate:
                outcome, story = tell_worst(outcome, lambda token: run.show(token, gate))
    return RunReport(
        scenario=script.name,
        strategy=run.strategy,
        faults=plan.faults,
        isolation=run.isolation,
        server=server.description,
        mode=plan.mode,
        outcome=outcome,
        story=story,
    )


def publish(
    report: RunReport, *, expect: Kind | None, html: Path | None, trace: Path | None, json: bool
) -> ExitStatus:
    # Files first, since the terminal's reader may close the pipe.
    if html:
        write_text(html, run_page(report))
    if trace and report.story:
        write_text(trace, "".join(f"{event.to_json()}\n" for event in report.story.events))
    if json:
        print_json(run_report.as_json(report))
    else:
        run_report.show(report, console())
    if trace and not report.story:
        _notice(f"there is no schedule to show, so no {trace}.")
    if expect is None:
        return report.outcome.status
    if not report.outcome.tally[expect]:
        _notice(f"expected {expect}, and did not find it.")
    return report.outcome.status_expecting(expect)


def _until_interrupted(run: PreparedRun, progress: Progress[Any]) -> SearchResult:
    try:
        return run.try_schedules(progress)
    except Interrupted as interrupt:
        return interrupt.outcome


def _open_run(
    script: scripts.Script | scripts.AppScript, plan: RunPlan, server: Server
) -> AbstractContextManager[PreparedRun]:
    if isinstance(script, scripts.Script):
        return open_scenario_run(script, plan, server)
    from racekit.prove.app.run import open_app_run

    return open_app_run(script, plan, server)


def _notice(text: str) -> None:
    console(stderr=True).print(plain(f"racekit: {text}"))


@contextmanager
def _stepping(psql_command: str | None) -> Iterator[Gate]:
    """For `--step`: the function that shows each step, and waits for a key before the next.

    With no psql command, it returns at once.
    """
    if psql_command is None:
        yield lambda moments: None
        return
    stepper = _Stepper(psql_command)
    try:
        yield stepper.before_step
    finally:
        stepper.show_new_moments()
        console(stderr=True).print()


class _Stepper:
    def __init__(self, psql_command: str) -> None:
        self._console = console(stderr=True)
        self._psql_command = psql_command
        self._moments: Sequence[Moment] | None = None
        self._shown = 0
        self._waiting = True

    def before_step(self, moments: Sequence[Moment]) -> None:
        if self._moments is None:
            self._console.print("While it waits, look at the database from another terminal:")
            self._console.print(plain(f"  {self._psql_command}", "cyan"), soft_wrap=True)
            self._console.print("Press any key for the next step, or c to run to the end.\n")
        self._moments = moments
        if self.show_new_moments() and self._waiting:
            key = typer.getchar() if sys.stdin.isatty() else sys.stdin.readline()
            self._waiting = key != "" and key.strip().lower() != "c"

    def show_new_moments(self) -> bool:
        # A step can rewrite the last moment and add none, as when it publishes an enqueue call.
        lines = timeline_lines(self._moments or (), show_sites=False)[self._shown :]
        self._shown += len(lines)
        for line in lines:
            self._console.print(plain(line))
        return bool(lines)
