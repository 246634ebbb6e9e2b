"""Runs an application's action and its jobs many times, and the user's check after each."""

from __future__ import annotations

import inspect
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from racekit.errors import RacekitError
from racekit.findings import Certainty, Finding, Moment
from racekit.lab import faults
from racekit.lab.exploration import Gate, every_schedule, one_schedule
from racekit.lab.faults import Fault, Injector
from racekit.lab.isolation import Isolation
from racekit.lab.messages import describe
from racekit.lab.outcomes import (
    LabEvidence,
    Schedule,
    Story,
    severity,
)
from racekit.lab.scheduling import tokens
from racekit.lab.scheduling.search import Chooser, one_at_a_time
from racekit.prove.app.judge import JobHistory
from racekit.prove.app.stage import Stage
from racekit.prove.app.trial import AppTrial
from racekit.prove.bodies import run_to_end
from racekit.prove.databases import CannotProve
from racekit.rule.project import Project

Callback = Callable[[], object]

FAULTS = (faults.ROLLBACK, faults.CRASH_AFTER_COMMIT, faults.BROKER_DOWN, faults.WORKER_CRASH)


@dataclass(frozen=True)
class Application:
    action: Callback
    check: Callback
    reset: Callback = lambda: None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not callable(value):
                raise RacekitError(f"racekit needs a function as {name}, not {value!r:.60}.")
            if inspect.isgeneratorfunction(value) or inspect.isasyncgenfunction(value):
                raise RacekitError(
                    f"racekit needs a function without yield as {name}, or it never runs."
                )


@dataclass(frozen=True)
class Checked:
    story: Story
    failure: BaseException | None


class AppExperiment:
    def __init__(
        self, application: Application, stage: Stage, project: Project, timeout: float
    ) -> None:
        self._application, self._stage = application, stage
        self._project, self._timeout = project, timeout
        self._usual_jobs: Counter[str] = Counter()
        self._moments: list[Moment] = []

    def rehearse(self) -> Checked:
        """Call it first: it runs the jobs after the request, fills caches and finds eager jobs."""
        while (trial := self._run(Injector(), one_at_a_time)).met_an_eager_job:
            pass
        if trial.request_error:
            raise trial.request_error
        if not trial.jobs:
            raise CannotProve("the action enqueued no job that racekit can see")
        self._usual_jobs = Counter(job.name for job in trial.jobs)
        return self._check(trial)

    def explore(self, fault: Fault, limit: int) -> Iterator[Checked]:
        return map(self._check, every_schedule(self._run, fault, limit))

    def replay(self, token: tokens.Token, gate: Gate = lambda moments: None) -> Checked:
        if token.strategy != tokens.APPLICATION:
            raise tokens.WrongToken
        return self._check(one_schedule(self._run, token, lambda: gate(self._moments)))

    def _run(self, injector: Injector, choose: Chooser) -> AppTrial:
        self._stage.reset()
        run_to_end(self._application.reset)
        trial = AppTrial(self._stage, self._project, injector, choose, self._timeout)
        self._moments = trial.moments
        trial.run(self._application.action)
        return trial

    def _check(self, trial: AppTrial) -> Checked:
        failure = self._failure(trial)
        # A check that was refused its connection has checked nothing.
        self._stage.privacy.raise_obstacle()
        failed_check = describe(failure) if failure else None
        judged = [job.judge(failed_check) for job in (*trial.jobs, *self._lost_jobs(trial))]
        judged = judged or [(Finding(None, Certainty.LIKELY, "", LabEvidence(failed_check)), None)]
        _, culprit = min(judged, key=lambda pair: severity(pair[0]))
        token = tokens.Token(
            tokens.APPLICATION,
            trial.injector.points,
            Isolation.READ_COMMITTED,
            tokens.turns(trial.steps, trial.actors),
            tokens.digest(trial.steps),
        )
        moments = [replace(moment, culprit=n == culprit) for n, moment in enumerate(trial.moments)]
        schedule = Schedule(token, [finding for finding, _ in judged])
        return Checked(Story(schedule, moments, events=[]), failure)

    def _failure(self, trial: AppTrial) -> BaseException | None:
        if trial.request_error and not trial.injector.struck:
            return AssertionError(f"the request raised {trial.request_error!r}")
        try:
            answer = run_to_end(self._application.check)
        except BaseException as error:
            if not _is_failure(error):
                raise
            return error
        holds = answer is None or answer
        return None if holds else AssertionError(f"the check returned {answer!r}")

    def _lost_jobs(self, trial: AppTrial) -> Iterator[JobHistory]:
        """Those of the rehearsal that a fault kept from being enqueued."""
        if trial.cut_off is not None:
            for name in self._usual_jobs - Counter(job.name for job in trial.jobs):
                yield JobHistory("", name, trial.cut_off, lost=True)


def supported_fault(name: object) -> Fault:
    for fault in FAULTS:
        if fault.name == name:
            return fault
    known = ", ".join(fault.name for fault in FAULTS)
    raise RacekitError(f"an application has no fault {name!r}. Choose from: {known}.")


def _is_failure(error: BaseException) -> bool:
    """What `pytest.fail` and `pytest.raises` raise is no Exception. Its subclass is an xfail."""
    pytest = sys.modules.get("pytest")
    return isinstance(error, Exception) or bool(pytest and type(error) is pytest.fail.Exception)
