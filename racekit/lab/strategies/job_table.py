"""The strategies whose job is a row, through the code that users import.

The table is racekit's, as a queue and as an outbox, or another library's.
"""

from __future__ import annotations

from collections.abc import Coroutine
from contextlib import suppress
from datetime import timedelta
from functools import cache
from typing import Any, ClassVar, Literal
from uuid import UUID, uuid4

from psycopg import Connection, RawCursor
from psycopg.rows import dict_row

from racekit.lab.faults import Crashed
from racekit.lab.scenario import JobContext
from racekit.lab.strategies.base import Call, Poller, Repeat, Strategy
from racekit.queue import outbox, producing, receiving, schema
from racekit.queue.batch import Batch, Policy

_INSTALLATION = UUID(int=0)


class _InATable(Strategy):
    polled_by: Literal["worker", "relay"] = "worker"
    separate = False

    def enqueue(self, call: Call) -> None:
        db = call.other_db if self.separate else call.db
        with call.storing(db):
            self.store(db, call.message)

    def store(self, db: Connection[Any], message: str) -> None:
        raise NotImplementedError


class PgQueue(_InATable):
    """The job is a row, inserted on the request's connection."""

    name = "pg-queue"
    why_it_fails = "A job table covers only what commits in the same database transaction."
    tables = (
        "racekit_jobs",
        "racekit_companions",
        "racekit_dead_jobs",
        "racekit_history",
        "racekit_received",
    )

    def install(self, db: Connection[Any]) -> None:
        schema.install(db)

    def store(self, db: Connection[Any], message: str) -> None:
        producing.enqueue(db, "job", message)

    def poll(self, poller: Poller) -> bool:
        # As under the other strategies, a job that raises is not run again.
        batch = Batch(poller.db, Policy(max_failures=1), _INSTALLATION)

        def handle(job: Any) -> None:
            batch.lend(job)
            poller.perform(job.payload)

        return batch.run(handle)


class PgQueueSeparate(PgQueue):
    """The job is a row, inserted on another connection: the guarantee is gone."""

    name = "pg-queue-separate"
    why_it_fails = "The job's row is on another connection, so it commits by itself."
    separate = True


class Outbox(PgQueue):
    """A row in the same transaction; a relay publishes it to the broker."""

    name = "outbox"
    why_it_fails = "An outbox delivers at least once, which can be more than once."
    polled_by = "relay"

    def poll(self, poller: Poller) -> bool:
        batch = Batch(poller.db, Policy(backoff=lambda attempt: 0), _INSTALLATION)
        return batch.run(outbox.relay_to(lambda job: poller.publish(job.payload, job.message_id)))


class OutboxIdempotent(Outbox):
    """An outbox, with a consumer that drops repeats."""

    name = "outbox-idempotent"
    why_it_fails = "The record of a delivery rolls back with the job, and what was sent does not."

    def before_job(self, call: Call, job: JobContext, attempt: int) -> None:
        if not receiving.first_delivery(job.write, call.message_id):
            raise Repeat


class _OtherQueue(_InATable):
    """Procrastinate and PgQueuer: their own schema, enqueue, claim and completion.

    Their workers are asyncio loops. The lab makes the same calls from a thread that it can steer.
    """

    library: ClassVar[str]
    why_it_fails = "The job commits with the write, but the job's own writes and its end do not."

    def poll(self, poller: Poller) -> bool:
        if (claimed := self.claim(poller.db)) is None:
            return False
        job, message = claimed
        try:
            # The lab has recorded the error. By default neither library retries.
            with suppress(Exception):
                poller.perform(message)
            self.finish(poller.db, job)
        except Crashed:
            self.recover(poller.other_db, job)
            raise
        return True

    def claim(self, db: Connection[Any]) -> tuple[Any, str] | None:
        raise NotImplementedError

    def finish(self, db: Connection[Any], job: Any) -> None:
        raise NotImplementedError

    def recover(self, db: Connection[Any], job: Any) -> None:
        """What happens once the dead worker's heartbeat has expired."""
        raise NotImplementedError


class Procrastinate(_OtherQueue):
    """Procrastinate on the request's connection, with stalled jobs retried as its docs advise."""

    name = library = "procrastinate"
    tables = ("procrastinate_jobs",)

    def install(self, db: Connection[Any]) -> None:
        from procrastinate.schema import SchemaManager

        db.execute(SchemaManager.get_schema())

    def store(self, db: Connection[Any], message: str) -> None:
        from procrastinate.jobs import Job

        arguments = {"message": message}
        job = Job(
            queue="lab", lock=None, queueing_lock=None, task_name="job", task_kwargs=arguments
        )
        _ProcrastinateConnector(db).manager.defer_job(job, connection=db)

    def claim(self, db: Connection[Any]) -> tuple[Any, str] | None:
        job = _finish(_ProcrastinateConnector(db).manager.fetch_job(None, None))
        return job and (job, job.task_kwargs["message"])

    def finish(self, db: Connection[Any], job: Any) -> None:
        from procrastinate.jobs import Status

        _finish(_ProcrastinateConnector(db).manager.finish_job(job, Status.SUCCEEDED, True))

    def recover(self, db: Connection[Any], job: Any) -> None:
        _finish(_ProcrastinateConnector(db).manager.retry_job_by_id_async(job.id, None))


class ProcrastinateSeparate(Procrastinate):
    """Procrastinate on a connection of its own, which is its default."""

    name = "procrastinate-separate"
    why_it_fails, separate = PgQueueSeparate.why_it_fails, True


class PgQueuer(_OtherQueue):
    """PgQueuer on the request's connection."""

    name = library = "pgqueuer"
    tables = ("pgqueuer", "pgqueuer_log")

    def install(self, db: Connection[Any]) -> None:
        _finish(_PgQueuerDriver(db).queries.install())

    def store(self, db: Connection[Any], message: str) -> None:
        _finish(_PgQueuerDriver(db).queries.enqueue("job", message.encode()))

    def claim(self, db: Connection[Any]) -> tuple[Any, str] | None:
        from pgqueuer.ports.repository import EntrypointExecutionParameter

        wanted, patience = {"job": EntrypointExecutionParameter(0)}, timedelta(hours=1)
        jobs = _finish(_PgQueuerDriver(db).queries.dequeue(1, wanted, uuid4(), None, patience))
        return (jobs[0], jobs[0].payload.decode()) if jobs else None

    def finish(self, db: Connection[Any], job: Any) -> None:
        _finish(_PgQueuerDriver(db).queries.log_jobs([(job, "successful", None)]))

    def recover(self, db: Connection[Any], job: Any) -> None:
        db.execute("UPDATE pgqueuer SET heartbeat = 'epoch' WHERE id = %s", [job.id])


class PgQueuerSeparate(PgQueuer):
    """PgQueuer on a connection of its own, as with its pool driver."""

    name = "pgqueuer-separate"
    why_it_fails, separate = PgQueueSeparate.why_it_fails, True


class _ProcrastinateConnector:
    def __init__(self, db: Connection[Any]) -> None:
        from procrastinate import SyncPsycopgConnector
        from procrastinate.manager import JobManager

        self._db, self._sync, self.manager = db, SyncPsycopgConnector(), JobManager(self)

    def get_sync_connector(self) -> Any:
        return self._sync

    async def execute_query_one_async(self, query: str, **arguments: Any) -> Any:
        return self._sync.execute_query_all_with_connection(self._db, query, **arguments)[0]

    execute_query_async = execute_query_one_async


class _PgQueuerDriver:
    def __init__(self, db: Connection[Any]) -> None:
        from pgqueuer.queries import Queries

        self._cursor = RawCursor(db, row_factory=dict_row)
        self.queries = Queries(self, *_pgqueuer_builders())

    async def execute(self, query: bytes, *arguments: object) -> None:
        self._cursor.execute(query, arguments or None)

    async def fetch(self, query: bytes, *arguments: object) -> list[Any]:
        return self._cursor.execute(query, arguments or None).fetchall()


@cache
def _pgqueuer_builders() -> tuple[Any, ...]:
    from pgqueuer.adapters.persistence import qb

    # Its settings come from the environment, where they would name the user's own tables.
    class Defaults(qb.DBSettings):  # type: ignore[misc]
        @classmethod
        def settings_customise_sources(cls, *_: object, **__: object) -> tuple[()]:
            return ()

    builders = qb.QueryBuilderEnvironment, qb.QueryQueueBuilder, qb.QuerySchedulerBuilder
    return tuple(builder(Defaults()) for builder in builders)


def _finish(call: Coroutine[Any, Any, Any]) -> Any:
    """Run a coroutine that never suspends, since the connection under it blocks."""
    try:
        call.send(None)
    except StopIteration as end:
        return end.value
    raise AssertionError("the library waited for an event loop")
