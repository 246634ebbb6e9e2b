"""Carries out `racekit run`. Apart from its options, so that `--help` does not load psycopg."""

from __future__ import annotations

import logging
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path

from racekit.cli.options import print_json
from racekit.cli.stepping import Stepper
from racekit.errors import RacekitError
from racekit.findings import ExitStatus, Kind
from racekit.lab import scripts
from racekit.lab.experiment import Experiment, open_experiment
from racekit.lab.faults import FAULTS, NONE, Fault, fault_named
from racekit.lab.holds import Holds
from racekit.lab.isolation import Isolation
from racekit.lab.outcomes import Outcome, Story
from racekit.lab.scheduling.problems import Nondeterminism, Problem
from racekit.lab.scheduling.tokens import Token, WrongToken
from racekit.lab.servers import Source, open_server
from racekit.lab.setup.redis_broker import open_broker
from racekit.lab.strategies import Strategy, strategy_named
from racekit.lab.strategies.base import NotApplicable
from racekit.output import write_text
from racekit.reports import run as run_report
from racekit.reports.console import console, counter, plain
from racekit.reports.html.run import as_html


@dataclass(frozen=True, kw_only=True)
class Request:
    scenario: str
    strategy: str | None
    fault: str | None
    isolation: Isolation | None
    replay: str | None
    step: bool
    pause: list[str] | None
    search: bool
    seed: int
    samples: int
    broker: str | None
    free: int | None
    expect: Kind | None
    trace: Path | None
    html: Path | None
    max_schedules: int
    timeout: float
    dsn: str | None
    postgres: str | None
    json: bool


def carry_out(request: Request) -> ExitStatus:
    # After Ctrl-C, psycopg would warn of each rollback that the stopping server cuts short.
    logging.getLogger("psycopg").addHandler(logging.NullHandler())
    # Whatever a script prints must stay out of the JSON.
    with redirect_stdout(sys.stderr):
        script = scripts.load_any(request.scenario)
    if isinstance(script, scripts.AppScript):
        from racekit.cli import running_app

        return running_app.carry_out(request, script)
    with redirect_stdout(sys.stderr):
        report = _run(request, script)
    # Before the terminal, whose reader may close the pipe.
    if request.html:
        write_text(request.html, as_html(report))
    if request.json:
        print_json(run_report.as_json(report))
    else:
        run_report.show(report, console())
    if request.trace:
        _write_trace(request.trace, report.story)
    outcome = report.outcome
    if request.expect is None:
        return outcome.status
    if outcome.tally[request.expect]:
        return ExitStatus.NOTHING_FOUND
    console(stderr=True).print(f"racekit: expected {request.expect}, and did not find it.")
    return ExitStatus.FOUND if outcome.exhausted and outcome.applies else ExitStatus.INCONCLUSIVE


def _run(request: Request, script: scripts.Script) -> run_report.RunReport:
    if request.free and (request.replay or request.step or request.trace):
        raise RacekitError(
            "--free runs have no schedule, so leave out --replay, --step and --trace."
        )
    if request.search and (request.free or request.replay):
        raise RacekitError("--search chooses its own schedules, so leave out --free and --replay.")
    token = Token.parse(request.replay) if request.replay is not None else None
    faults = _faults(_setting("fault", request, token), several=bool(request.search or token))
    isolation = Isolation(_setting("isolation", request, token) or Isolation.READ_COMMITTED)
    holds = Holds(request.pause or ())
    strategy = strategy_named(_setting("strategy", request, token) or Strategy.name, script)
    source = Source(request.postgres) if request.postgres else None
    with (
        open_server(request.dsn, source) as server,
        open_broker(request.broker) as broker,
        open_experiment(script, server, isolation, request.timeout, broker) as experiment,
    ):
        story: Story | None = None
        if request.free:
            with counter("unsteered runs", request.free) as advance:
                outcome = experiment.run_free(strategy, faults[0], request.free, holds, advance)
        elif token:
            outcome, story = _replay(experiment, token, holds, request.step)
        elif request.search:
            from racekit.lab.sampling import sample

            with counter("cases tried") as advance:
                outcome = sample(
                    experiment,
                    strategy,
                    faults,
                    seed=request.seed,
                    runs=request.samples,
                    wanted=request.expect,
                    progress=advance,
                )
            story = (
                tell_worst(experiment, outcome, holds, request.step) if outcome.witnesses else None
            )
        else:
            with counter("orders tried") as advance:
                outcome = experiment.explore(
                    strategy, faults[0], limit=request.max_schedules, progress=advance
                )
            story = tell_worst(experiment, outcome, holds, request.step)
        mode = "free" if request.free else "replay" if token else "enumeration"
        mode = "search" if request.search else mode
        return run_report.RunReport(
            script, strategy, faults, isolation, server.description, mode, outcome, story
        )


def _faults(names: str | None, *, several: bool) -> list[Fault]:
    chosen = list(FAULTS)[1:] if names == "all" else (names or NONE.name).split(",")
    if len(chosen) > 1 and not several:
        raise RacekitError("several faults at once need --search. `racekit matrix` tries each.")
    return [fault_named(name.strip()) for name in dict.fromkeys(chosen)]


def _setting(name: str, request: Request, token: Token | None) -> str | None:
    asked: str | None = getattr(request, name)
    if token is None:
        return asked
    recorded: str = getattr(token, name)
    if asked not in (None, recorded):
        raise RacekitError(
            f"this token is for --{name} {recorded}. Leave out --{name} to replay it, or leave "
            f"out --replay to try every order under {asked}."
        )
    return recorded


def _replay(
    experiment: Experiment, token: Token, holds: Holds, step: bool
) -> tuple[Outcome, Story | None]:
    try:
        if step:
            with Stepper(experiment.bench.scratch.psql_command) as stepper:
                return experiment.replay(token, holds, stepper)
        return experiment.replay(token, holds)
    except NotApplicable as reason:
        return Outcome(not_applicable=str(reason)), None
    except Problem as problem:
        return Outcome(exhausted=False, problem=problem), None


def tell_worst(experiment: Experiment, outcome: Outcome, holds: Holds, step: bool) -> Story | None:
    token = outcome.witnesses[0].token if outcome.witnesses else outcome.example
    if token is None or outcome.problem:
        return None
    try:
        again, story = _replay(experiment, token, holds, step)
    except WrongToken:
        again, story = Outcome(), None
    verdicts = [(w.verdict.kind, w.verdict.effect_lost) for w in outcome.witnesses[:1]]
    if story and verdicts == [(w.verdict.kind, w.verdict.effect_lost) for w in again.witnesses[:1]]:
        return story
    outcome.exhausted = False
    outcome.problem = again.problem or Nondeterminism.because(
        "the same schedule went another way when it was run again"
    )
    return None


def _write_trace(path: Path, story: Story | None) -> None:
    if story is None:
        console(stderr=True).print(plain(f"racekit: no schedule ran to its end, so no {path}."))
        return
    write_text(path, "".join(f"{event.to_json()}\n" for event in story.events))
