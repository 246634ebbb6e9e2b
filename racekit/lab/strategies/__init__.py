"""The ways to hand a job over. Each is what a scenario's `enqueue(...)` does."""

from __future__ import annotations

from collections.abc import Sequence
from importlib.util import find_spec

from racekit.lab.messages import unknown
from racekit.lab.scripts import Script
from racekit.lab.strategies import after_commit, in_transaction, job_table, other_queues
from racekit.lab.strategies.base import Strategy
from racekit.lab.strategies.own import own_strategies

__all__ = ["STRATEGIES", "Strategy", "strategies_for", "strategies_named", "strategy_named"]

_OTHER_QUEUES = (
    other_queues.Procrastinate,
    other_queues.ProcrastinateSeparate,
    other_queues.PgQueuer,
    other_queues.PgQueuerSeparate,
)
STRATEGIES: dict[str, Strategy] = {
    strategy.name: strategy()
    for strategy in (
        Strategy,
        in_transaction.Nested,
        in_transaction.RowLock,
        in_transaction.Delay,
        in_transaction.Retrying,
        in_transaction.Inline,
        after_commit.AfterCommit,
        after_commit.TransactionHook,
        after_commit.ModelHook,
        after_commit.AutoDefer,
        job_table.Outbox,
        job_table.OutboxIdempotent,
        job_table.PgQueue,
        job_table.PgQueueSeparate,
        *(queue for queue in _OTHER_QUEUES if find_spec(queue.library)),
    )
}


def strategies_for(script: Script) -> dict[str, Strategy]:
    """The bundled ones, and then the script's own."""
    return STRATEGIES | own_strategies(script, taken=STRATEGIES)


def strategies_named(names: Sequence[str], script: Script) -> list[Strategy]:
    """All of them if none is named."""
    return [strategy_named(name, script) for name in dict.fromkeys(names or strategies_for(script))]


def strategy_named(name: str, script: Script) -> Strategy:
    strategies = strategies_for(script)
    if name not in strategies:
        raise unknown("strategy", name, strategies)
    return strategies[name]
