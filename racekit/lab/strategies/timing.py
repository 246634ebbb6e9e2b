"""The strategies that change when a job is handed over, and need no table.

The first five are what people try first: each still hands the job over inside the transaction.
The other four publish after the commit, through the code that users import.
"""

from __future__ import annotations

from typing import Any

from psycopg import Connection
from psycopg.pq import TransactionStatus
from psycopg.sql import SQL

from racekit.deferral import tracking
from racekit.deferral.auto_defer import defer_enqueues
from racekit.deferral.hooks import RowChange, current_transaction
from racekit.deferral.waiting import after_commit
from racekit.lab.scenario import ANYTHING, JobContext
from racekit.lab.scheduling.problems import NotApplicable
from racekit.lab.strategies.base import Call, Retry, Strategy

_SOMETHING_ELSE = object()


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
        for row in call.rows:
            call.db.execute(SQL("SELECT {} FOR UPDATE").format(row))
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
    why_it_fails = "The commit and the publish are two steps, and the hook only orders them."

    def enqueue(self, call: Call) -> None:
        after_commit(call.publish, using=call.db)


class TransactionHook(AfterCommit):
    """Registers the hook on the transaction object."""

    name = "transaction-hook"

    def enqueue(self, call: Call) -> None:
        if _is_idle(call):
            call.publish()
        else:
            current_transaction(call.db).after_commit(call.publish)


class ModelHook(AfterCommit):
    """A hook on one persisted state change, such as pending to paid."""

    name = "model-hook"

    def enqueue(self, call: Call) -> None:
        change = call.change
        if call.change_is_committed:
            call.publish()
            return
        if change.deleted or _is_idle(call) or not call.is_ready(call.db):
            raise NotApplicable("model-hook needs an insert or an update before the enqueue call")
        if len(call.rows) > 1 or len(change.keys) > 1 or (change.column and change.to is ANYTHING):
            raise NotApplicable("model-hook needs one change, with a key of one column and a to=")
        if isinstance(change.to, dict):
            raise NotApplicable("model-hook compares plain values, and this to= is JSON")
        # An insert is the key's own column taking its value.
        column, to = (change.column, change.to) if change.column else (change.keys[0], call.key)
        with RowChange(
            call.db,
            change.table,
            call.key,
            column,
            to=to,
            was=_SOMETHING_ELSE,
            key_column=change.keys[0],
            call=lambda key: call.publish(),
        ):
            pass


class AutoDefer(AfterCommit):
    """The queue client defers every enqueue to the commit, as Active Job can."""

    name = "auto-defer"

    def install(self, db: Connection[Any]) -> None:
        tracking.install()

    def enqueue(self, call: Call) -> None:
        defer_enqueues(_publish)(call)


def _publish(call: Call) -> None:
    call.publish()


def _is_idle(call: Call) -> bool:
    return call.db.info.transaction_status == TransactionStatus.IDLE
