"""The ways to hand a job over. Each is what a scenario's `enqueue(...)` does."""

from __future__ import annotations

from importlib.util import find_spec

from racekit.lab.scripts import Script, unknown
from racekit.lab.strategies import after_commit, in_transaction, job_table, other_queues
from racekit.lab.strategies.base import Strategy

__all__ = ["STRATEGIES", "Strategy", "strategies_for", "strategy_named"]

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
    return STRATEGIES | script.own_strategies(Strategy, taken=STRATEGIES)


def strategy_named(name: str, script: Script) -> Strategy:
    strategies = strategies_for(script)
    if name not in strategies:
        raise unknown("strategy", name, strategies)
    return strategies[name]
