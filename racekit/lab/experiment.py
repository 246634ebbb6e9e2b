"""Runs one scenario many times: in every order, in one given order, or unsteered."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from racekit.lab.exploration import Gate, cannot_strike, every_schedule, one_schedule
from racekit.lab.faults import NONE, Fault, Injector
from racekit.lab.isolation import Isolation
from racekit.lab.outcomes import Schedule, SearchResult, Story
from racekit.lab.pauses import Pauses
from racekit.lab.scheduling.scheduler import DEFAULT_TIMEOUT
from racekit.lab.scheduling.search import Chooser
from racekit.lab.scheduling.tokens import Token
from racekit.lab.script_trial.narrator import TracingNarrator
from racekit.lab.script_trial.reference import reference_results
from racekit.lab.script_trial.steering import Steering
from racekit.lab.script_trial.summary import schedule_of, story_of
from racekit.lab.script_trial.trial import Conditions, Results, ScriptTrial
from racekit.lab.scripts import Script
from racekit.lab.setup.brokers import MemoryBroker
from racekit.lab.setup.environment import Environment, open_environment
from racekit.lab.strategies import Strategy, strategy_named
from racekit.lab.tally import tally
from racekit.postgres import Server
from racekit.probes import stream

DEFAULT_MAX_SCHEDULES = 10_000
_STEERING = Steering()

Progress = Callable[[ScriptTrial], None]


class Experiment:
    def __init__(self, env: Environment, timeout: float) -> None:
        self.env, self._timeout = env, timeout
        self._reference: Results | None = None

    def explore(
        self,
        strategy: Strategy,
        fault: Fault = NONE,
        *,
        reduce: bool = True,
        limit: int = DEFAULT_MAX_SCHEDULES,
        progress: Progress = lambda trial: None,
    ) -> SearchResult:
        """Try every distinct order, with the fault at each point where it can strike."""

        def schedules() -> Iterator[Schedule]:
            run = partial(self.run, self.conditions(strategy))
            for trial in every_schedule(run, fault, limit, reduce=reduce):
                progress(trial)
                yield schedule_of(trial)

        return tally(schedules())

    def run_free(
        self,
        strategy: Strategy,
        fault: Fault,
        runs: int,
        pauses: Pauses,
        progress: Progress = lambda trial: None,
    ) -> SearchResult:
        def schedules() -> Iterator[Schedule]:
            conditions, applied = replace(self.conditions(strategy), pauses=pauses), False
            for _ in range(runs):
                progress(trial := self.run(conditions, Injector([fault], lambda *_: True), None))
                if trial.injector.struck or fault is NONE:
                    applied = True
                    yield schedule_of(trial)
            if not applied:
                raise cannot_strike(fault)

        return replace(tally(schedules()), exhausted=False)

    def replay(
        self, token: Token, gate: Gate = lambda moments: None, pauses: Pauses | None = None
    ) -> Story:
        narrator = TracingNarrator(f"run-{uuid.uuid4().hex[:12]}")
        conditions = self.conditions(strategy_named(token.strategy, self.env.script))
        conditions = replace(conditions, pauses=pauses or Pauses(), requests=token.requests)
        run = partial(self.run, conditions, narrator=narrator)
        return story_of(one_schedule(run, token, lambda: gate(narrator.moments)), narrator)

    def run(
        self,
        conditions: Conditions,
        injector: Injector,
        choose: Chooser | None,
        narrator: TracingNarrator | None = None,
    ) -> ScriptTrial:
        return ScriptTrial(self.env, conditions, injector, choose, narrator).run()

    def conditions(self, strategy: Strategy) -> Conditions:
        if self._reference is None:
            self._reference = reference_results(self.env, self._timeout)
        return Conditions(strategy, self._timeout, reference=self._reference)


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
