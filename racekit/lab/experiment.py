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
from racekit.lab.scheduling.scheduler import DEFAULT_TIMEOUT
from racekit.lab.scheduling.search import Chooser
from racekit.lab.scheduling.tokens import Token
from racekit.lab.script_trial.narrator import TracingNarrator
from racekit.lab.script_trial.runtime import Conditions
from racekit.lab.script_trial.serial import SerialRuns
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
        serial = self.reference
        conditions = Conditions(strategy, self._timeout, pauses, serial.results, requests, serial)
        return ScriptTrial(self.env, conditions, injector, choose, narrator)

    @cached_property
    def reference(self) -> SerialRuns:
        return SerialRuns(self.env, self._timeout)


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
