"""racekit's job table, as a queue and as an outbox, through the code that users import."""

from __future__ import annotations

from typing import Any, Literal
from uuid import UUID

from psycopg import Connection

from racekit.lab.scenario import JobContext
from racekit.lab.strategies.base import Call, Poller, Repeat, Strategy
from racekit.queue import outbox, producing, receiving, schema
from racekit.queue.batch import Batch, Policy

_INSTALLATION = UUID(int=0)


class PgQueue(Strategy):
    """The job is a row, inserted on the request's connection."""

    name = "pg-queue"
    why_it_fails = "A job table covers only what commits in the same database transaction."
    polled_by: Literal["worker", "relay"] = "worker"
    tables = (
        "racekit_jobs",
        "racekit_companions",
        "racekit_dead_jobs",
        "racekit_history",
        "racekit_received",
    )

    def install(self, db: Connection[Any]) -> None:
        schema.install(db)

    def enqueue(self, call: Call) -> None:
        self._store(call, call.db)

    def poll(self, poller: Poller) -> bool:
        # As under the other strategies, a job that raises is not run again.
        batch = Batch(poller.db, Policy(max_failures=1), _INSTALLATION)

        def handle(job: Any) -> None:
            batch.lend(job)
            poller.perform(job.payload)

        return batch.run(handle)

    def _store(self, call: Call, db: Connection[Any]) -> None:
        with call.storing(db):
            producing.enqueue(db, "job", call.message)


class PgQueueSeparate(PgQueue):
    """The same table, through another connection: the guarantee is gone."""

    name = "pg-queue-separate"
    why_it_fails = "The job's row is on another connection, so it commits by itself."

    def enqueue(self, call: Call) -> None:
        self._store(call, call.other_db)


class Outbox(PgQueue):
    """A row in the same transaction; a relay publishes it to the broker."""

    name = "outbox"
    why_it_fails = "An outbox delivers at least once, which can be more than once."
    polled_by = "relay"

    def poll(self, poller: Poller) -> bool:
        batch = Batch(poller.db, Policy(backoff=lambda attempt: 0), _INSTALLATION)
        return batch.run(outbox.relay_to(lambda job: poller.publish(job.payload, job.message_id)))


class OutboxIdempotent(Outbox):
    """The same, with a consumer that drops repeats."""

    name = "outbox-idempotent"
    why_it_fails = "The record of a delivery rolls back with the job, and what was sent does not."

    def before_job(self, call: Call, job: JobContext, attempt: int) -> None:
        if not receiving.first_delivery(job.write, call.message_id):
            raise Repeat
