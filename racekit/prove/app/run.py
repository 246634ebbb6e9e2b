"""Carries a plan of `racekit run` out on a script that drives a real application."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from racekit.errors import RacekitError
from racekit.findings import Kind
from racekit.guard.guard import Guard
from racekit.lab.exploration import Progress, explore, outcome_of
from racekit.lab.faults import NONE
from racekit.lab.outcomes import SearchResult, tally
from racekit.lab.plan import RunPlan
from racekit.lab.runs import PreparedRun
from racekit.lab.scenario import ScriptError, failure
from racekit.lab.scheduling.problems import Problem
from racekit.lab.scripts import AppScript
from racekit.postgres.server import Scratch, Server
from racekit.prove.app.experiment import AppExperiment, supported_fault
from racekit.prove.app.stage import open_stage
from racekit.prove.app.trial import Application, AppTrial
from racekit.prove.confinement import jobs
from racekit.prove.databases import CannotProve

_FOR_SCENARIOS_ONLY = ("strategy", "isolation", "pause", "search", "broker", "free", "trace")


@contextmanager
def open_app_run(script: AppScript, plan: RunPlan, server: Server) -> Iterator[PreparedRun]:
    for name in _FOR_SCENARIOS_ONLY:
        if getattr(plan, name):
            raise RacekitError(f"--{name} does not apply to an application. Leave it out.")
    for fault in plan.faults:
        if fault is not NONE:
            supported_fault(fault.name)
    jobs.note_temporary_folders()
    guard = Guard(script.path.parent)
    with server.scratch() as scratch, guard.attached():
        try:
            application = _start(script, scratch)
            with open_stage() as stage:
                experiment = AppExperiment(application, stage, guard.project, plan.timeout)
                try_schedules = partial(_try_schedules, script, experiment, plan)
                yield PreparedRun(
                    scratch,
                    try_schedules,
                    lambda token, gate: experiment.replay(token, gate).story(),
                )
        except CannotProve as obstacle:
            raise ScriptError(f"{script.path.name} cannot be explored: {obstacle}.") from None
        except RacekitError:
            raise
        except (Exception, SystemExit) as error:
            raise failure(script.path, "the application failed", error) from None


def _try_schedules(
    script: AppScript, experiment: AppExperiment, plan: RunPlan, progress: Progress[AppTrial]
) -> SearchResult:
    try:
        rehearsal = experiment.rehearse()
    except Problem as problem:
        return SearchResult(exhausted=False, problem=problem)
    # A request can make a phantom by itself, in any order. That is a finding, and no bad check.
    if tally([rehearsal.schedule()]).anomalies == [Kind.VIOLATION]:
        assert rehearsal.judge.failure is not None
        what = "the check fails even when the jobs run after the request"
        raise failure(script.path, what, rehearsal.judge.failure)
    if plan.replay:
        return outcome_of(plan.replay, lambda token: experiment.replay(token).story())
    fault, limit = plan.faults[0], plan.max_schedules
    return explore(experiment.new_trial, fault, limit, progress, stop_at=plan.stop_at)


def _start(script: AppScript, scratch: Scratch) -> Application:
    match script.start(scratch):
        case (action, check):
            return Application(action, check)
    raise ScriptError(f"{script.path.name}: start must return two functions: action, check.")
