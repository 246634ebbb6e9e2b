"""The ways to hand a job over. Each is what a scenario's `enqueue(...)` does."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

from psycopg import Connection
from psycopg.sql import SQL, Identifier

from racekit.fixes.deferral import after_commit
from racekit.lab.scenario import Change, JobContext
from racekit.lab.scripts import unknown


class Call(Protocol):
    """One `enqueue(job, key, ...)`."""

    db: Connection[Any]
    """The caller's connection."""
    change: Change
    key: str

    def publish(self, *, delay: float = 0) -> None:
        """Hand the job to the broker."""

    def run_inline(self) -> None: ...

    def is_ready(self, db: Connection[Any]) -> bool:
        """Read the job's row on `db`, and say whether it has the state that the job needs."""


@dataclass
class Retry(Exception):
    delay: float


class Strategy:
    """Enqueues inside the transaction: the bug."""

    name = "direct"
    why_it_fails = "The broker is not part of the transaction."

    def enqueue(self, call: Call) -> None:
        call.publish()

    def before_job(self, call: Call, job: JobContext, attempt: int) -> None:
        """Runs in the worker, and may raise `Retry`."""


class Nested(Strategy):
    """Enqueues after an inner transaction block has ended, inside the outer one."""

    name = "nested"
    why_it_fails = "An inner block is only a savepoint: leaving it commits nothing."

    def enqueue(self, call: Call) -> None:
        with call.db.transaction():
            pass
        call.publish()


class RowLock(Strategy):
    """Enqueues while holding FOR UPDATE on the row."""

    name = "row-lock"
    why_it_fails = (
        "A row lock stops other writers. A plain SELECT reads the old row without waiting."
    )

    def enqueue(self, call: Call) -> None:
        table, key = Identifier(call.change.table), Identifier(call.change.key)
        call.db.execute(SQL("SELECT FROM {} WHERE {} = {} FOR UPDATE").format(table, key, call.key))
        call.publish()


class Delay(Strategy):
    """Enqueues with a countdown of 5 seconds."""

    name = "delay"
    why_it_fails = "A delay makes the race rarer, but a slow transaction outlasts any timer."

    def enqueue(self, call: Call) -> None:
        call.publish(delay=5)


class Retrying(Strategy):
    """The job retries, at most twice, when it sees the old state."""

    name = "retry"
    why_it_fails = "A retry helps only if the commit comes before the last attempt."

    def before_job(self, call: Call, job: JobContext, attempt: int) -> None:
        if attempt <= 2 and not call.is_ready(job.read):
            raise Retry(delay=attempt)


class Inline(Strategy):
    """Runs the job on the caller's thread and connection, as eager test modes do."""

    name = "inline"
    why_it_fails = "Running inline hides the race, but a rollback cannot take back what was sent."

    def enqueue(self, call: Call) -> None:
        call.run_inline()


class AfterCommit(Strategy):
    """Publishes from racekit.after_commit(...), called anywhere below the transaction."""

    name = "after-commit"
    why_it_fails = "after_commit waits only for the transaction that is open when it is called."

    def enqueue(self, call: Call) -> None:
        after_commit(call.publish, using=call.db)


STRATEGIES: dict[str, Strategy] = {
    strategy.name: strategy()
    for strategy in (Strategy, Nested, RowLock, Delay, Retrying, Inline, AfterCommit)
}


def strategy_named(name: str) -> Strategy:
    if name not in STRATEGIES:
        raise unknown("strategy", name, STRATEGIES)
    return STRATEGIES[name]
