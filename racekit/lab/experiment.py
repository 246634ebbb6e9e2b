"""Runs one scenario many times: in every order, in one given order, or unsteered."""

from __future__ import annotations

import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial

from racekit.findings import Kind
from racekit.lab.exploration import Gate, Progress, cannot_strike, explore, one_schedule
from racekit.lab.faults import NONE, Fault, Injector
from racekit.lab.isolation import Isolation
from racekit.lab.outcomes import Schedule, SearchResult, Story, tally
from racekit.lab.plan import NO_PAUSES, Pauses
from racekit.lab.scenario import ScriptError, failure
from racekit.lab.scheduling.scheduler import DEFAULT_TIMEOUT
from racekit.lab.scheduling.search import Chooser, one_at_a_time
from racekit.lab.scheduling.tokens import Token
from racekit.lab.script_trial.judge import Record
from racekit.lab.script_trial.narrator import TracingNarrator
from racekit.lab.script_trial.runtime import Conditions, Results
from racekit.lab.script_trial.steering import Steering
from racekit.lab.script_trial.trial import ScriptTrial
from racekit.lab.scripts import Script
from racekit.lab.setup.brokers import MemoryBroker
from racekit.lab.setup.environment import Environment, open_environment
from racekit.lab.strategies import Strategy, strategy_named
from racekit.postgres.server import Server
from racekit.probes import stream

DEFAULT_MAX_SCHEDULES = 10_000
_STEERING = Steering()


class Experiment:
    def __init__(self, env: Environment, timeout: float) -> None:
        self.env, self._timeout = env, timeout

    def explore(
        self,
        strategy: Strategy,
        fault: Fault = NONE,
        *,
        reduce: bool = True,
        limit: int = DEFAULT_MAX_SCHEDULES,
        progress: Progress[ScriptTrial] = lambda trial: None,
        stop_at: Collection[Kind] = (),
    ) -> SearchResult:
        new_trial = partial(self.new_trial, strategy)
        return explore(new_trial, fault, limit, progress, reduce=reduce, stop_at=stop_at)

    def run_free(
        self,
        strategy: Strategy,
        fault: Fault,
        runs: int,
        pauses: Pauses,
        progress: Progress[ScriptTrial] = lambda trial: None,
    ) -> SearchResult:
        def schedules() -> Iterator[Schedule]:
            applied = False
            for _ in range(runs):
                injector = Injector([fault], lambda *_: True)
                progress(trial := self.new_trial(strategy, injector, None, pauses=pauses).run())
                if injector.struck or fault is NONE:
                    applied = True
                    yield trial.schedule()
            if not applied:
                raise cannot_strike(fault)

        return replace(tally(schedules()), exhausted=False)

    def replay(
        self, token: Token, gate: Gate = lambda moments: None, pauses: Pauses = NO_PAUSES
    ) -> Story:
        new_trial = partial(
            self.new_trial,
            strategy_named(token.strategy, self.env.script),
            requests=token.requests,
            pauses=pauses,
            narrator=TracingNarrator(f"run-{uuid.uuid4().hex[:12]}"),
        )
        return one_schedule(new_trial, token, gate).story()

    def new_trial(
        self,
        strategy: Strategy,
        injector: Injector,
        choose: Chooser | None,
        *,
        requests: int = 1,
        pauses: Pauses = NO_PAUSES,
        narrator: TracingNarrator | None = None,
    ) -> ScriptTrial:
        conditions = Conditions(strategy, self._timeout, pauses, self.reference, requests)
        return ScriptTrial(self.env, conditions, injector, choose, narrator)

    @cached_property
    def reference(self) -> Results:
        return _reference_run(self.env, self._timeout)


@contextmanager
def open_experiment(
    script: Script,
    server: Server,
    isolation: Isolation = Isolation.READ_COMMITTED,
    timeout: float = DEFAULT_TIMEOUT,
    broker: MemoryBroker | None = None,
) -> Iterator[Experiment]:
    with (
        server.scratch() as scratch,
        open_environment(script, server, scratch, isolation, broker or MemoryBroker()) as env,
        stream.listening(_STEERING),
    ):
        yield Experiment(env, timeout)


def _reference_run(env: Environment, timeout: float) -> Results:
    """Run each job after its enqueuer has ended. A script that is wrong even then is refused."""
    trial = ScriptTrial(env, Conditions(Strategy(), timeout), Injector(), one_at_a_time)
    trial.run()
    path = env.script.path
    if trial.request_error:
        raise failure(path, "the request failed", trial.request_error)
    if not trial.judge.records:
        raise ScriptError(
            f"{path.name}: the request enqueued no job, so there is nothing to race. Call "
            "enqueue(job, key) where the application hands the job to its queue."
        )
    for record in trial.judge.records:
        if record.error and record.committed:
            raise failure(path, f"{record.job.name} failed even after the commit", record.error)
        if complaint := _mismatch(record, written=trial.judge.was_written(record)):
            raise ScriptError(f"{path.name}: {complaint}")
    # No job could read an old state, so every order would pass for clean.
    if not any(map(trial.judge.was_written, trial.judge.records)):
        first = trial.judge.records[0]
        raise ScriptError(
            f"{path.name}: {first.job.name} depends on {first.entity} becoming "
            f"{first.watch.needed}, but it is so from the start, and nothing is left to "
            "race. Name in depends_on what the request changes."
        )
    return trial.results


def _mismatch(record: Record, *, written: bool) -> str | None:
    name, entity = record.job.name, record.entity
    if not record.committed and not written:
        return (
            f"{name} depends on {entity} becoming {record.watch.needed}, but that row stayed "
            f"{' and '.join(sorted(record.old_states))}. Check depends_on, and that the job's "
            "first argument is the row's key."
        )
    if record.effect_lost:
        return (
            f"even when it runs after the commit, {name} for {entity} does not have the effect "
            f'"{record.missing[0]}". Check the job and its effects.'
        )
    return None
