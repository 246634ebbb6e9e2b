"""What people try first. Each still hands the job over inside the transaction."""

from __future__ import annotations

from psycopg.sql import SQL, Identifier

from racekit.lab.scenario import JobContext
from racekit.lab.strategies.base import Call, Retry, Strategy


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
