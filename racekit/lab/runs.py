"""Carries a plan out on a scenario script."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

from racekit.lab.experiment import Experiment, open_experiment
from racekit.lab.exploration import Gate
from racekit.lab.isolation import Isolation
from racekit.lab.outcomes import SearchResult, Story
from racekit.lab.plan import RunPlan
from racekit.lab.replays import outcome_of
from racekit.lab.scheduling.tokens import Token
from racekit.lab.scripts import Script
from racekit.lab.setup.redis_broker import open_broker
from racekit.lab.strategies import Strategy, strategy_named
from racekit.postgres import Scratch, Server


class PreparedRun(Protocol):
    """A script that is set up on a server. An application has its own strategy and isolation."""

    @property
    def scratch(self) -> Scratch: ...
    @property
    def strategy(self) -> Strategy | None: ...
    @property
    def isolation(self) -> Isolation | None: ...
    def try_schedules(self, progress: Callable[[object], None]) -> SearchResult: ...
    def show(self, token: Token, gate: Gate) -> Story: ...


@dataclass(frozen=True)
class ScenarioRun:
    experiment: Experiment
    plan: RunPlan
    scratch: Scratch
    strategy: Strategy
    isolation: Isolation

    def try_schedules(self, progress: Callable[[object], None]) -> SearchResult:
        experiment, plan, strategy = self.experiment, self.plan, self.strategy
        if plan.replay:
            return outcome_of(plan.replay, experiment.replay)
        if plan.free:
            return experiment.run_free(strategy, plan.faults[0], plan.free, plan.pause, progress)
        if plan.search:
            # hypothesis is slow to import.
            from racekit.lab.sampling import sample

            return sample(
                experiment,
                strategy,
                plan.faults,
                seed=plan.seed,
                runs=plan.samples,
                wanted=plan.expect,
                progress=progress,
            )
        limit = plan.max_schedules
        return experiment.explore(strategy, plan.faults[0], limit=limit, progress=progress)

    def show(self, token: Token, gate: Gate) -> Story:
        return self.experiment.replay(token, gate, self.plan.pause)


@contextmanager
def open_scenario_run(script: Script, plan: RunPlan, server: Server) -> Iterator[PreparedRun]:
    strategy = strategy_named(plan.setting("strategy") or Strategy.name, script)
    isolation = Isolation(plan.setting("isolation") or Isolation.READ_COMMITTED)
    with (
        open_broker(plan.broker) as broker,
        open_experiment(script, server, isolation, plan.timeout, broker) as experiment,
    ):
        yield ScenarioRun(experiment, plan, experiment.env.scratch, strategy, isolation)
