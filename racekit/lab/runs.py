"""Carries a plan out on a scenario script."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from racekit.lab.experiment import Experiment, open_experiment
from racekit.lab.exploration import Gate, Progress, outcome_of
from racekit.lab.isolation import Isolation
from racekit.lab.outcomes import SearchResult, Story
from racekit.lab.plan import RunPlan
from racekit.lab.scheduling.tokens import Token
from racekit.lab.scripts import Script
from racekit.lab.setup.brokers import open_broker
from racekit.lab.strategies import Strategy, strategy_named
from racekit.postgres.server import Scratch, Server


@dataclass(frozen=True)
class PreparedRun:
    """A script that is set up on a server. An application has its own strategy and isolation."""

    scratch: Scratch
    try_schedules: Callable[[Progress[Any]], SearchResult]
    show: Callable[[Token, Gate], Story]
    strategy: Strategy | None = None
    isolation: Isolation | None = None


@contextmanager
def open_scenario_run(script: Script, plan: RunPlan, server: Server) -> Iterator[PreparedRun]:
    strategy = strategy_named(plan.setting("strategy") or Strategy.name, script)
    isolation = Isolation(plan.setting("isolation") or Isolation.READ_COMMITTED)
    with (
        open_broker(plan.broker) as broker,
        open_experiment(script, server, isolation, plan.timeout, broker) as experiment,
    ):
        try_schedules = partial(_try_schedules, experiment, plan, strategy)
        show = partial(experiment.replay, pauses=plan.pause)
        yield PreparedRun(experiment.env.scratch, try_schedules, show, strategy, isolation)


def _try_schedules(
    experiment: Experiment, plan: RunPlan, strategy: Strategy, progress: Progress[Any]
) -> SearchResult:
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
    return experiment.explore(
        strategy,
        plan.faults[0],
        limit=plan.max_schedules,
        progress=progress,
        stop_at=plan.stop_at,
    )
