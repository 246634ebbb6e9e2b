"""Runs one scenario many times: in every order, in one given order, or unsteered."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from racekit.lab.exploration import Gate, cannot_strike, every_schedule, one_schedule
from racekit.lab.faults import NONE, Fault, Injector
from racekit.lab.holds import Holds
from racekit.lab.isolation import Isolation
from racekit.lab.outcomes import Schedule, SearchResult, Story
from racekit.lab.scheduling.scheduler import DEFAULT_TIMEOUT
from racekit.lab.scheduling.search import Chooser
from racekit.lab.scheduling.tokens import Token
from racekit.lab.scripts import Script
from racekit.lab.setup.bench import Bench, open_bench
from racekit.lab.setup.brokers import Broker
from racekit.lab.strategies import Strategy, strategy_named
from racekit.lab.tally import tally
from racekit.lab.trials.narrator import Narrator
from racekit.lab.trials.reference import reference_results
from racekit.lab.trials.steering import Steering
from racekit.lab.trials.summary import schedule_of, story_of
from racekit.lab.trials.trial import Conditions, Results, Trial
from racekit.postgres import Server
from racekit.probes import stream

DEFAULT_MAX_SCHEDULES = 10_000
_STEERING = Steering()

Progress = Callable[[Trial], None]


class Experiment:
    def __init__(self, bench: Bench, timeout: float) -> None:
        self.bench, self._timeout = bench, timeout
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
        holds: Holds,
        progress: Progress = lambda trial: None,
    ) -> SearchResult:
        def schedules() -> Iterator[Schedule]:
            conditions, applied = replace(self.conditions(strategy), holds=holds), False
            for _ in range(runs):
                progress(trial := self.run(conditions, Injector([fault], lambda *_: True), None))
                if trial.injector.struck or fault is NONE:
                    applied = True
                    yield schedule_of(trial)
            if not applied:
                raise cannot_strike(fault)

        return replace(tally(schedules()), exhausted=False)

    def replay(
        self, token: Token, gate: Gate = lambda moments: None, holds: Holds | None = None
    ) -> Story:
        narrator = Narrator(f"run-{uuid.uuid4().hex[:12]}")
        conditions = self.conditions(strategy_named(token.strategy, self.bench.script))
        conditions = replace(conditions, holds=holds or Holds(), requests=token.requests)
        run = partial(self.run, conditions, narrator=narrator)
        return story_of(one_schedule(run, token, lambda: gate(narrator.moments)), narrator)

    def run(
        self,
        conditions: Conditions,
        injector: Injector,
        choose: Chooser | None,
        narrator: Narrator | None = None,
    ) -> Trial:
        return Trial(self.bench, conditions, injector, choose, narrator).run()

    def conditions(self, strategy: Strategy) -> Conditions:
        if self._reference is None:
            self._reference = reference_results(self.bench, self._timeout)
        return Conditions(strategy, self._timeout, reference=self._reference)


@contextmanager
def open_experiment(
    script: Script,
    server: Server,
    isolation: Isolation = Isolation.READ_COMMITTED,
    timeout: float = DEFAULT_TIMEOUT,
    broker: Broker | None = None,
) -> Iterator[Experiment]:
    with (
        server.scratch() as scratch,
        open_bench(script, server, scratch, isolation, broker or Broker()) as bench,
        stream.listening(_STEERING),
    ):
        yield Experiment(bench, timeout)
