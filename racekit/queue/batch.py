"""Claims, runs and settles one batch of jobs, all in one transaction."""

from __future__ import annotations

import json
import logging
import random
import re
import threading
import traceback
from asyncio import CancelledError
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple
from uuid import UUID

import psycopg
from psycopg import Connection, Transaction
from psycopg.pq import TransactionStatus
from psycopg.sql import SQL

from racekit.errors import NotPublishedError, OutageError, RacekitError
from racekit.probes.sql import Verb, commands
from racekit.queue.job import DEFAULT_QUEUE, Handler, Job, require_name
from racekit.queue.session import Session
from racekit.queue.wakeups import Wakeups
from racekit.queue.watchdog import CurrentJob, TimeLimitError

log = logging.getLogger("racekit.queue")

# The transaction gets its id when the claim locks a row.
_AFTER_CLAIM = b""",
    pg_current_xact_id_if_assigned()::text,
    CASE WHEN pg_current_xact_id_if_assigned() IS NOT NULL THEN %b END
"""
_COUNT_CRASH = """
    UPDATE racekit_jobs SET crashes = crashes + 1, error = 'its worker died'
    WHERE id = ANY (%s) RETURNING id, crashes
"""
_COUNT_FAILURE = """
    UPDATE racekit_jobs
    SET failures = failures + 1, error = %s, run_at = clock_timestamp() + %s * interval '1 s'
    WHERE id = %s RETURNING id, failures
"""
# A swallowed error or a deferred constraint fails its own job, not the batch's COMMIT.
_CHECK_CONSTRAINTS = "SET CONSTRAINTS ALL IMMEDIATE; SET CONSTRAINTS ALL DEFERRED"
_LONGEST_ERROR = 10_000
# Few statements have one of these words, and the others need no parsing.
_MAY_END_TRANSACTION = re.compile(rb"\b(?:commit|end|rollback|abort|prepare)\b", re.IGNORECASE)
_ENDING_VERBS = (Verb.COMMIT, Verb.ROLLBACK, Verb.PREPARE)
_INSTEAD = (
    "The worker commits. For a block of its own, a handler uses `with job.db.transaction():`."
)


def exponential_backoff(attempt: int) -> float:
    """1, 2, 4, ... seconds, up to an hour, with jitter so that retries do not come in step."""
    return float(min(2 ** min(attempt - 1, 12), 3600) * random.uniform(0.9, 1.1))


@dataclass(frozen=True, kw_only=True)
class Policy:
    queue: str = DEFAULT_QUEUE
    batch_size: int = 1
    max_failures: int = 25
    max_crashes: int = 5
    backoff: Callable[[int], float] = exponential_backoff
    time_limit: float | None = 3600

    def __post_init__(self) -> None:
        require_name("queue", self.queue)
        if min(self.batch_size, self.max_failures) < 1 or self.max_crashes < 2:
            raise ValueError(
                "batch_size and max_failures must be at least 1, and max_crashes at least 2, "
                "since a first crash may be another job's fault"
            )
        if self.time_limit is not None and not (
            isinstance(self.time_limit, int | float) and self.time_limit > 0
        ):
            raise ValueError("time_limit must be a number of seconds above 0, or None for no limit")


class EndsTransactionError(RacekitError):
    """A handler's SQL would end the batch's transaction, or did. A retry would do the same."""


class Unsettled(NamedTuple):
    """A failure that its own batch could not record."""

    job: Job
    error: BaseException
    transaction_id: str
    done: list[int]
    """The jobs of that batch that had succeeded."""


class BrokenBatchError(Exception):
    """A job has left the connection unfit for use. Another connection must settle it."""

    def __init__(self, unsettled: Unsettled) -> None:
        self.unsettled = unsettled


class Batch:
    """A worker's transaction, in which it claims some jobs, runs them and records the results.

    `connection` is in autocommit mode, so that BEGIN and COMMIT can share a round trip. Given its
    `session`, the batch keeps jobs from ending the transaction and from leaving settings behind.
    """

    def __init__(
        self,
        connection: Connection[Any],
        policy: Policy,
        installation: UUID,
        session: Session | None = None,
    ) -> None:
        self.installation, self.current = installation, CurrentJob()
        self._connection, self._policy, self._session = connection, policy, session
        self._savepoint: Transaction | None = None
        self._transaction_id, self._size, self._statements = "", 0, 0
        self._done: list[int] = []
        self._outage: OutageError | None = None
        self._lending = threading.Lock()
        self._thread = threading.get_ident()
        # As text, since psycopg reads JSON as UTF-8 whatever the connection's encoding is.
        claim = SQL("BEGIN ISOLATION LEVEL READ COMMITTED; SELECT racekit_claim({}, {})::text")
        self._claim = claim.format(policy.queue, policy.batch_size).as_bytes(connection)
        if session:
            session.check = self._check

    def run(
        self,
        handler: Handler,
        stopping: Callable[[], bool] = lambda: False,
        wakeups: Wakeups | None = None,
    ) -> bool:
        """Returns whether there was anything to do. An outage ends the batch, and is raised."""
        rest = _AFTER_CLAIM % (wakeups.if_claimed if wakeups else "NULL").encode()
        cursor = self._connection.execute(self._claim + rest, prepare=False)
        cursor.nextset()
        ((claimed, self._transaction_id, _),) = cursor.fetchall()
        if wakeups and self._transaction_id:
            wakeups.busy()
        ids, tasks, payloads, tries, interrupted = json.loads(claimed)
        self._done, self._outage = [], None
        if interrupted:
            # Counted and committed before anything that could crash again.
            self._count(_COUNT_CRASH, [interrupted], self._policy.max_crashes)
        elif ids:
            self._size = len(ids)
            for job_id, task, payload, tried in zip(ids, tasks, payloads, tries, strict=True):
                self._perform(handler, Job(job_id, task, payload, tried + 1, self))
                if self._outage or stopping() or self.current.is_overdue:
                    break
        self._commit(self._done)
        if self._outage:
            raise self._outage
        return bool(ids)

    def lend(self, job: Job) -> Connection[Any]:
        """`job.db`. Its first use opens the job's savepoint, inside which commit() raises."""
        current = self.current
        if current.job is None:
            # This is an after-commit callback, whose statements commit by themselves.
            return self._connection
        if current.job is not job:
            raise RacekitError(f"job {job.id} is over, and its job.db now belongs to another job.")
        # A handler's threads may all ask at once.
        with self._lending:
            if self._savepoint is None:
                self._savepoint = Transaction(self._connection).__enter__()
                # Now, since the watchdog cannot label a connection that is stuck in a query.
                if self._size > 1 and not current.is_labelled:
                    with self._connection.lock:
                        self._connection.pgconn.exec_(current.label())
        return self._connection

    def unsettled(self, job: Job, error: BaseException) -> Unsettled:
        return Unsettled(job, error, self._transaction_id, self._done)

    def settle(self, unsettled: Unsettled) -> None:
        """Records what became of a batch on a connection that is gone."""
        job, error, transaction_id, done = unsettled
        # The old session may take a moment to let go. Any longer, and another worker has the job.
        self._connection.execute(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '5s'"
        )
        try:
            self._count_failure(job, error)
            ((outcome,),) = self._connection.execute(
                "SELECT pg_xact_status(%s::xid8)", [transaction_id]
            )
            self._commit(done if outcome == "committed" else [])
        except psycopg.errors.LockNotAvailable:
            self._connection.execute("ROLLBACK")
            log.warning("job %d is locked, so its failure will count as a crash", job.id)

    def _commit(self, done: list[int]) -> None:
        complete = f"SELECT racekit_complete('{{{','.join(map(str, done))}}}'); " if done else ""
        self._statements = 0
        self._connection.execute(f"{complete}COMMIT".encode(), prepare=False)
        # Any other statement came from an after-commit callback.
        if self._session and self._statements > 1:
            self._session.restore()

    def _perform(self, handler: Handler, job: Job) -> None:
        current = self.current
        try:
            current.run(handler, job)
            if current.verdict:
                raise current.verdict
            if self._savepoint or current.is_labelled:
                self._take_back()
        except BaseException as error:
            # The interruption may have come during `run`'s own call of `clear`.
            current.clear()
            # Only the watchdog's interruption, or an exit in answer to it, spares the process.
            was_stopped = current.is_overdue and type(error) is not KeyboardInterrupt
            if not (was_stopped or isinstance(error, Exception | CancelledError)):
                raise
            if current.verdict and current.verdict is not error:
                current.verdict.__cause__ = error
            self._fail(job, current.verdict or error)
        else:
            self._done.append(job.id)

    def _take_back(self) -> None:
        """Take the connection back from a job that has succeeded."""
        self._require_free_connection()
        if self._session:
            self._session.restore(first=_CHECK_CONSTRAINTS)
        else:
            self._connection.execute(_CHECK_CONSTRAINTS)
        self._leave_savepoint(None)

    def _fail(self, job: Job, error: BaseException) -> None:
        if self.current.is_abandoned:
            raise BrokenBatchError(self.unsettled(job, error))
        try:
            self._require_free_connection()
            self._leave_savepoint(error)
        except psycopg.Error:
            if not self._connection.closed:
                raise BrokenBatchError(self.unsettled(job, error)) from None
        if self._connection.closed:
            raise error if isinstance(error, Exception) else RacekitError("the connection is lost")
        if self._connection.pgconn.transaction_status != TransactionStatus.INTRANS:
            # The savepoint is gone, by a way around the cursors.
            ended = EndsTransactionError(
                f"the handler ended the transaction, so its writes may have committed. {_INSTEAD}"
            )
            ended.__cause__ = error
            raise BrokenBatchError(self.unsettled(job, ended))
        if self._session:
            self._session.restore()
        self._count_failure(job, error)
        if isinstance(error, OutageError):
            self._outage = error

    def _require_free_connection(self) -> None:
        """An unfinished stream() or copy() would hold the connection's lock forever."""
        if self._connection.lock.locked():
            raise psycopg.ProgrammingError("the handler left a query on job.db unfinished")

    def _check(self, statement: bytes) -> None:
        """Refuse a statement that would end the batch, or that comes from a job that is over."""
        self._statements += 1
        current = self.current
        if current.job is None:
            if current.is_overdue and threading.get_ident() != self._thread:
                raise TimeLimitError("the job that had this connection is past its time limit.")
            return
        if self._savepoint is None:
            # Nothing could undo this statement if the job failed.
            raise RacekitError("this connection was kept from an earlier job. Use job.db instead.")
        if not current.verdict and _ends_transaction(statement):
            current.verdict = EndsTransactionError(
                f"the handler's SQL would end the transaction, and was not sent. {_INSTEAD}"
            )
        if current.verdict:
            raise current.verdict

    def _leave_savepoint(self, error: BaseException | None) -> None:
        savepoint, self._savepoint = self._savepoint, None
        if savepoint:
            savepoint.__exit__(type(error) if error else None, error, None)

    def _count_failure(self, job: Job, error: BaseException) -> None:
        failure = f"job {job.id} ({job.task}) failed on attempt {job.attempt}"
        if isinstance(error, NotPublishedError):
            log.error("%s: %s", failure, error)
            text = str(error)
        else:
            log.error("%s", failure, exc_info=error)
            text = "".join(traceback.format_exception(error))
        text = _storable(text[-_LONGEST_ERROR:])
        limit = 1 if isinstance(error, EndsTransactionError) else self._policy.max_failures
        self._count(_COUNT_FAILURE, [text, self._policy.backoff(job.attempt), job.id], limit)

    def _count(self, update: str, params: list[object], limit: int) -> None:
        rows = self._connection.execute(update.encode(), params).fetchall()
        if dead := [job_id for job_id, count in rows if count >= limit]:
            self._connection.execute("SELECT racekit_bury(%s::bigint[])", [dead])
            log.error("dead-lettered: %s", ", ".join(map(str, dead)))


def _ends_transaction(statement: bytes) -> bool:
    if not _MAY_END_TRANSACTION.search(statement):
        return False
    return any(each.verb in _ENDING_VERBS for each in commands(statement.decode(errors="replace")))


def _storable(text: str) -> str:
    """Text that PostgreSQL stores in any encoding."""
    return text.replace("\0", r"\x00").encode("ascii", "backslashreplace").decode()
