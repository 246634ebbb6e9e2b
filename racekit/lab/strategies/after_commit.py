"""The four ways to publish after the commit, through the code that users import."""

from __future__ import annotations

from typing import Any

from psycopg import Connection
from psycopg.pq import TransactionStatus

from racekit.deferral import tracking
from racekit.deferral.auto_defer import defer_enqueues
from racekit.deferral.hooks import RowChange, current_transaction
from racekit.deferral.waiting import after_commit
from racekit.lab.scheduling.problems import NotApplicable
from racekit.lab.strategies.base import Call, Strategy

_SOMETHING_ELSE = object()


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
        # An insert is the key's own column taking its value.
        column, to = (change.column, change.to) if change.column else (change.key, call.key)
        with RowChange(
            call.db,
            change.table,
            call.key,
            column,
            to=to,
            was=_SOMETHING_ELSE,
            key_column=change.key,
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
