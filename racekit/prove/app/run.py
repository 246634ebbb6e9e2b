"""Carries a plan of `racekit run` out on a script that drives a real application."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from racekit.errors import RacekitError
from racekit.guard.guard import Guard
from racekit.lab.exploration import Gate
from racekit.lab.faults import NONE
from racekit.lab.messages import failure
from racekit.lab.outcomes import Schedule, SearchResult, Story
from racekit.lab.plan import RunPlan
from racekit.lab.runs import PreparedRun
from racekit.lab.scenario import ScriptError
from racekit.lab.scheduling.tokens import Token
from racekit.lab.scripts import AppScript
from racekit.lab.tally import tally
from racekit.postgres import Scratch, Server
from racekit.prove.app.experiment import AppExperiment, Application, supported_fault
from racekit.prove.app.stage import open_stage
from racekit.prove.confinement import jobs
from racekit.prove.databases import CannotProve

_FOR_SCENARIOS_ONLY = ("strategy", "isolation", "pause", "search", "broker", "free", "trace")


@dataclass(frozen=True)
class AppRun:
    script: AppScript
    experiment: AppExperiment
    plan: RunPlan
    scratch: Scratch
    strategy: None = None
    isolation: None = None

    def try_schedules(self, progress: Callable[[object], None]) -> SearchResult:
        def schedules() -> Iterator[Schedule]:
            self._rehearse()
            if self.plan.replay:
                yield self.experiment.replay(self.plan.replay).story.schedule
                return
            for checked in self.experiment.explore(self.plan.faults[0], self.plan.max_schedules):
                progress(checked)
                yield checked.story.schedule

        return tally(schedules())

    def show(self, token: Token, gate: Gate) -> Story:
        return self.experiment.replay(token, gate).story

    def _rehearse(self) -> None:
        checked = self.experiment.rehearse()
        # A request can make a phantom by itself, in any order.
        if checked.failure and not tally([checked.story.schedule]).anomalies:
            what = "the check fails even when the jobs run after the request"
            raise failure(self.script.path, what, checked.failure)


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
                yield AppRun(script, experiment, plan, scratch)
        except CannotProve as obstacle:
            raise ScriptError(f"{script.path.name} cannot be explored: {obstacle}.") from None
        except RacekitError:
            raise
        except (Exception, SystemExit) as error:
            raise failure(script.path, "the application failed", error) from None


def _start(script: AppScript, scratch: Scratch) -> Application:
    match script.start(scratch):
        case (action, check):
            return Application(action, check)
    raise ScriptError(f"{script.path.name}: start must return two functions: action, check.")
