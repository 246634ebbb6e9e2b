"""Runs one scenario many times: in every order, in one given order, or unsteered."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from racekit.events import EventKind
from racekit.findings import Kind
from racekit.lab.faults import NONE, Fault, Injector, fault_named
from racekit.lab.holds import Holds
from racekit.lab.isolation import Isolation
from racekit.lab.outcomes import Outcome, Story, severity
from racekit.lab.scheduling import tokens
from racekit.lab.scheduling.search import Ready, Search
from racekit.lab.scheduling.steps import Step
from racekit.lab.scheduling.tokens import Token
from racekit.lab.scripts import Script
from racekit.lab.servers import Server
from racekit.lab.setup.bench import Bench, open_bench
from racekit.lab.setup.brokers import Broker
from racekit.lab.strategies import Strategy, strategy_named
from racekit.lab.tally import Tally, verdict_of
from racekit.lab.trials.narrator import Narrator
from racekit.lab.trials.reference import reference_results
from racekit.lab.trials.steering import Steering
from racekit.lab.trials.trial import Conditions, Results, Trial
from racekit.probes import stream

DEFAULT_TIMEOUT = 10.0
DEFAULT_MAX_SCHEDULES = 10_000

_CULPRITS = {
    Kind.EARLY: EventKind.OBSERVED,
    Kind.STALE: EventKind.OBSERVED,
    Kind.LOST: EventKind.ENQUEUE_REQUESTED,
    Kind.DUPLICATE: Kind.DUPLICATE,
}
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
    ) -> Outcome:
        """Try every distinct order, with the fault at each point where it can strike."""
        tally = Tally()
        with tally.catching_problems():
            conditions = self.conditions(strategy)

            def orders(injector: Callable[[], Injector]) -> Iterator[Trial]:
                search, more = Search(reduce=reduce), True
                while more and tally.outcome.exhausted:
                    trial = Trial(self.bench, conditions, injector(), search)
                    trial.run()
                    if not search.redundant and (trial.injector.struck or fault is NONE):
                        tally.add(trial)
                        progress(trial)
                    yield trial
                    more = search.advance(trial.scheduler.taken)
                    tally.outcome.exhausted = not more or tally.outcome.schedules < limit

            # With no point given, the orders show where the fault could strike.
            unarmed = orders(lambda: Injector([fault]))
            for point in {p: None for trial in unarmed for p in trial.injector.chances}:
                tally.outcome.exhausted &= tally.outcome.schedules < limit
                for _ in orders(partial(Injector.at, {fault: point})):
                    pass
            tally.require_a_schedule(fault)
        return tally.outcome

    def run_free(
        self,
        strategy: Strategy,
        fault: Fault,
        runs: int,
        holds: Holds,
        progress: Progress = lambda trial: None,
    ) -> Outcome:
        tally = Tally()
        with tally.catching_problems():
            conditions = replace(self.conditions(strategy), holds=holds)
            for _ in range(runs):
                trial = Trial(self.bench, conditions, Injector([fault], lambda *_: True), None)
                trial.run()
                if trial.injector.struck or fault is NONE:
                    tally.add(trial)
                progress(trial)
            tally.require_a_schedule(fault)
        tally.outcome.exhausted = False
        return tally.outcome

    def replay(
        self,
        token: Token,
        holds: Holds | None = None,
        gate: Callable[[Narrator], None] = lambda narrator: None,
    ) -> tuple[Outcome, Story]:
        """Repeat one schedule and tell its story. `gate` is called before each step."""
        narrator, follow = Narrator(f"run-{uuid.uuid4().hex[:12]}"), tokens.Replay(token)

        def choose(ready: Ready, taken: Sequence[Step]) -> str:
            gate(narrator)
            return follow(ready, taken)

        conditions = self.conditions(strategy_named(token.strategy, self.bench.script))
        conditions = replace(conditions, holds=holds or Holds(), requests=token.requests)
        injector = Injector.at({fault_named(name): point for name, point in token.faults})
        trial = Trial(self.bench, conditions, injector, choose, narrator)
        trial.run()
        if tokens.digest(trial.scheduler.taken) != token.digest:
            raise tokens.WrongToken
        tally = Tally()
        tally.add(trial)
        records = sorted(trial.ledger.records, key=lambda record: severity(verdict_of(record)))
        subject = next(iter(records), None)
        mark = ""
        if subject and subject.kind:
            escape = EventKind.PUBLISHED if subject.published else EventKind.EFFECT
            mark = _CULPRITS.get(subject.kind, escape)
        verdicts = [verdict_of(record) for record in trial.ledger.records]
        moments = narrator.timeline(subject, mark)
        worst = verdict_of(subject) if subject else None
        return tally.outcome, Story(token, verdicts, worst, moments, narrator.events)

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
