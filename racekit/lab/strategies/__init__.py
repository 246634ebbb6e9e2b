"""The ways to hand a job over. Each is what a scenario's `enqueue(...)` does."""

from __future__ import annotations

import inspect
import re
from collections.abc import Sequence
from importlib.util import find_spec

from racekit.errors import unknown
from racekit.lab.scenario import ScriptError, failure
from racekit.lab.scripts import Script
from racekit.lab.strategies import job_table, timing
from racekit.lab.strategies.base import Strategy

__all__ = ["STRATEGIES", "Strategy", "strategies_for", "strategies_named", "strategy_named"]

_NEVER_RUN = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
_OTHER_QUEUES = (
    job_table.Procrastinate,
    job_table.ProcrastinateSeparate,
    job_table.PgQueuer,
    job_table.PgQueuerSeparate,
)
STRATEGIES: dict[str, Strategy] = {
    strategy.name: strategy()
    for strategy in (
        Strategy,
        timing.Nested,
        timing.RowLock,
        timing.Delay,
        timing.Retrying,
        timing.Inline,
        timing.AfterCommit,
        timing.TransactionHook,
        timing.ModelHook,
        timing.AutoDefer,
        job_table.Outbox,
        job_table.OutboxIdempotent,
        job_table.PgQueue,
        job_table.PgQueueSeparate,
        *(queue for queue in _OTHER_QUEUES if find_spec(queue.library)),
    )
}


def strategies_for(script: Script) -> dict[str, Strategy]:
    """The bundled strategies, and then the script's own."""
    return STRATEGIES | _own_strategies(script)


def strategies_named(names: Sequence[str], script: Script) -> list[Strategy]:
    """The strategies with these names, or all of them if none is named."""
    return [strategy_named(name, script) for name in dict.fromkeys(names or strategies_for(script))]


def strategy_named(name: str, script: Script) -> Strategy:
    strategies = strategies_for(script)
    if name not in strategies:
        raise unknown("strategy", name, strategies)
    return strategies[name]


def _own_strategies(script: Script) -> dict[str, Strategy]:
    """The script's strategies, checked for mistakes that would otherwise pass for a verdict."""
    strategies: dict[str, Strategy] = {}
    for cls in (cls for cls in script.classes if issubclass(cls, Strategy)):
        well_formed = isinstance(cls.name, str) and re.fullmatch(r"[\w-]+", cls.name, re.ASCII)
        if not well_formed or cls.name in STRATEGIES or cls.name in strategies:
            raise ScriptError(
                f"{script.path.name}: give the strategy {cls.__name__} a name of its own, in "
                'letters, digits and hyphens, as in name = "my-outbox".'
            )
        try:
            strategies[cls.name] = cls()
        except Exception as error:
            raise failure(script.path, f"creating {cls.__name__}", error) from None
        if mistake := _mistake_in(strategies[cls.name]):
            raise ScriptError(f"{script.path.name}: in the strategy {cls.__name__}, {mistake}.")
    return strategies


def _mistake_in(strategy: Strategy) -> str | None:
    for method in ("install", "enqueue", "poll", "before_job"):
        if any(test(getattr(strategy, method)) for test in _NEVER_RUN):
            return f"{method} must be a plain function, without async or yield"
    tables = strategy.tables
    if not isinstance(tables, tuple | list) or not all(isinstance(name, str) for name in tables):
        return 'tables must be a tuple of names, as in tables = ("jobs",)'
    if strategy.polled_by not in (None, "worker", "relay"):
        return 'polled_by must be "worker" or "relay"'
    if strategy.polled_by and not tables:
        return 'polled_by needs a job table, as in tables = ("jobs",)'
    if strategy.polled_by and type(strategy).poll is Strategy.poll:
        return "polled_by needs a method poll(self, poller)"
    return None
