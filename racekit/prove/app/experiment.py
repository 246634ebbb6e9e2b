"""Runs an application's action and its jobs many times, and the user's check after each."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from racekit.errors import RacekitError
from racekit.lab import faults
from racekit.lab.exploration import Gate, one_schedule
from racekit.lab.faults import Fault, Injector
from racekit.lab.scheduling import tokens
from racekit.lab.scheduling.search import Chooser, one_at_a_time
from racekit.prove.app.judge import AppJudge
from racekit.prove.app.player import AppNarrator
from racekit.prove.app.stage import Stage
from racekit.prove.app.trial import Application, AppTrial
from racekit.prove.databases import CannotProve
from racekit.rule.project import Project

FAULTS = (faults.ROLLBACK, faults.CRASH_AFTER_COMMIT, faults.BROKER_DOWN, faults.WORKER_CRASH)
_MOST_EAGER_JOBS = 50


@dataclass
class AppExperiment:
    application: Application
    stage: Stage
    project: Project
    timeout: float
    _usual_jobs: Counter[str] = field(default_factory=Counter, init=False)

    def rehearse(self) -> AppTrial:
        """Run the jobs after the request. Call this first: it fills caches and finds eager jobs."""
        known = set(self.stage.eager_jobs)
        while inline := (trial := self.new_trial(Injector(), one_at_a_time).play()).ran_inline:
            if inline <= known or len(known) > _MOST_EAGER_JOBS:
                raise CannotProve(
                    f"{min(inline)} runs inside its enqueue call, and racekit cannot take it out. "
                    "If a mock's side_effect runs it, leave that out: race runs the job itself"
                )
            known |= inline
        if trial.request_error:
            raise trial.request_error
        # Requests can race with each other, and need no job for that.
        if not trial.judge.jobs and len(self.application.actions) == 1:
            if trial.messages:
                raise CannotProve(
                    f"the action only sent a message, {min(trial.messages)}, "
                    "and racekit does not know which code receives it"
                )
            raise CannotProve("the action enqueued no job that racekit can see")
        self._usual_jobs = Counter(job.name for job in trial.judge.jobs)
        return trial.conclude()

    def replay(self, token: tokens.Token, gate: Gate = lambda moments: None) -> AppTrial:
        if token.strategy != tokens.APPLICATION:
            raise tokens.WrongToken
        return one_schedule(self.new_trial, token, gate)

    def new_trial(self, injector: Injector, choose: Chooser) -> AppTrial:
        judge = AppJudge(self.application.check, self._usual_jobs)
        narrator = AppNarrator(self.project)
        return AppTrial(
            self.application, self.stage, judge, narrator, injector, choose, self.timeout
        )


def supported_fault(name: object) -> Fault:
    for fault in FAULTS:
        if fault.name == name:
            return fault
    known = ", ".join(fault.name for fault in FAULTS)
    raise RacekitError(f"an application has no fault {name!r}. Choose from: {known}.")
