"""Runs one scenario many times: in every order, in one given order, or unsteered."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from racekit.events import EventKind
from racekit.findings import Kind
from racekit.lab import tokens
from racekit.lab.bench import Bench, open_bench
from racekit.lab.faults import Fault, fault_named
from racekit.lab.holds import Holds
from racekit.lab.isolation import Isolation
from racekit.lab.narrator import Narrator
from racekit.lab.outcomes import Outcome, Story, severity
from racekit.lab.reference import reference_results
from racekit.lab.scripts import Script
from racekit.lab.search import Chooser, Ready, Search
from racekit.lab.servers import Server
from racekit.lab.steering import Steering
from racekit.lab.steps import Step
from racekit.lab.strategies import Strategy, strategy_named
from racekit.lab.tally import Tally, verdict_of
from racekit.lab.tokens import Token
from racekit.lab.trial import Conditions, Results, Trial
from racekit.probes import stream

DEFAULT_TIMEOUT = 10.0
DEFAULT_MAX_SCHEDULES = 10_000

_CULPRITS = {
    Kind.EARLY: EventKind.OBSERVED,
    Kind.STALE: EventKind.OBSERVED,
    Kind.LOST: EventKind.ENQUEUE_REQUESTED,
}


class Experiment:
    def __init__(self, bench: Bench, timeout: float) -> None:
        self.bench, self._timeout = bench, timeout
        self._reference: Results | None = None

    def explore(
        self,
        strategy: Strategy,
        fault: type[Fault] = Fault,
        *,
        reduce: bool = True,
        limit: int = DEFAULT_MAX_SCHEDULES,
        progress: Callable[[Trial], None] = lambda trial: None,
    ) -> Outcome:
        """Try every distinct order, with the fault at each point where it can strike."""
        tally = Tally()
        outcome = tally.outcome
        with tally.catching_problems():
            conditions = self._conditions(strategy)
            point, points = 0, 1
            while point < points:
                search, more = Search(reduce=reduce), True
                while more:
                    if outcome.schedules >= limit:
                        outcome.exhausted = False
                        return outcome
                    trial = Trial(self.bench, conditions, fault(point), search)
                    trial.run()
                    points = max(points, trial.fault.chances + trial.fault.struck)
                    if not search.redundant and (trial.fault.struck or fault is Fault):
                        tally.add(trial)
                        progress(trial)
                    more = search.advance(trial.scheduler.taken)
                point += 1
            outcome.applies = outcome.schedules > 0
        return outcome

    def run_free(
        self,
        strategy: Strategy,
        fault: type[Fault],
        runs: int,
        holds: Holds,
        progress: Callable[[Trial], None] = lambda trial: None,
    ) -> Outcome:
        tally = Tally()
        with tally.catching_problems():
            conditions = replace(self._conditions(strategy), holds=holds)
            for _ in range(runs):
                trial = Trial(self.bench, conditions, fault(0), None)
                trial.run()
                if trial.fault.struck or fault is Fault:
                    tally.add(trial)
                progress(trial)
            tally.outcome.applies = tally.outcome.schedules > 0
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

        fault = fault_named(token.fault)(token.point)
        trial = self.run(token.strategy, fault, choose, narrator, holds)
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

    def run(
        self,
        strategy: str,
        fault: Fault,
        choose: Chooser,
        narrator: Narrator | None = None,
        holds: Holds | None = None,
    ) -> Trial:
        conditions = replace(self._conditions(strategy_named(strategy)), holds=holds or Holds())
        trial = Trial(self.bench, conditions, fault, choose, narrator)
        trial.run()
        return trial

    def _conditions(self, strategy: Strategy) -> Conditions:
        if self._reference is None:
            self._reference = reference_results(self.bench, self._timeout)
        return Conditions(strategy, self._timeout, reference=self._reference)


@contextmanager
def open_experiment(
    script: Script,
    server: Server,
    isolation: Isolation = Isolation.READ_COMMITTED,
    timeout: float = DEFAULT_TIMEOUT,
) -> Iterator[Experiment]:
    with (
        server.scratch() as scratch,
        open_bench(script, scratch, isolation) as bench,
        stream.listening(_STEERING),
    ):
        yield Experiment(bench, timeout)


_STEERING = Steering()
