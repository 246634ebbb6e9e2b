"""Claims, runs and settles one batch of jobs, all in one transaction."""

from __future__ import annotations

import json
import logging
import random
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from inspect import isawaitable
from typing import Any
from uuid import UUID

from psycopg import Connection, Transaction
from psycopg.sql import SQL

from racekit.fixes.queue.job import DEFAULT_QUEUE, Handler, Job, require_name
from racekit.probes.callbacks import finish

log = logging.getLogger("racekit.queue")

_COUNT_CRASH = """
    UPDATE racekit_jobs SET crashes = crashes + 1, error = 'its worker died'
    WHERE id = ANY (%s) RETURNING id, crashes
"""
_COUNT_FAILURE = """
    UPDATE racekit_jobs
    SET failures = failures + 1, error = %s, run_at = clock_timestamp() + %s * interval '1 s'
    WHERE id = %s RETURNING id, failures
"""
_LONGEST_ERROR = 10_000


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

    def __post_init__(self) -> None:
        require_name("queue", self.queue)
        if min(self.batch_size, self.max_failures) < 1 or self.max_crashes < 2:
            raise ValueError(
                "batch_size and max_failures must be at least 1, and max_crashes at least 2, "
                "since a first crash may be another job's fault"
            )


class Batch:
    """`connection` is in autocommit mode, so that BEGIN and COMMIT can share a round trip."""

    def __init__(self, connection: Connection[Any], policy: Policy, installation: UUID) -> None:
        self.installation = installation
        self._connection, self._policy = connection, policy
        self._savepoint: Transaction | None = None
        # As text, since psycopg reads JSON as UTF-8 whatever the connection's encoding is.
        claim = SQL("BEGIN ISOLATION LEVEL READ COMMITTED; SELECT racekit_claim({}, {})::text")
        self._claim = claim.format(policy.queue, policy.batch_size).as_bytes(connection)

    def run(self, handler: Handler, stopping: Callable[[], bool] = lambda: False) -> bool:
        """Returns whether there was anything to do."""
        cursor = self._connection.execute(self._claim, prepare=False)
        cursor.nextset()
        ids, tasks, payloads, tries, interrupted = json.loads(cursor.fetchall()[0][0])
        done: list[int] = []
        if interrupted:
            # Counted and committed before anything that could crash again.
            self._count(_COUNT_CRASH, [interrupted], self._policy.max_crashes)
        elif ids:
            for job_id, task, payload, tried in zip(ids, tasks, payloads, tries, strict=True):
                if self._perform(handler, Job(job_id, task, payload, tried + 1, self)):
                    done.append(job_id)
                if stopping():
                    break
        complete = f"SELECT racekit_complete('{{{','.join(map(str, done))}}}'); " if done else ""
        self._connection.execute(f"{complete}COMMIT".encode(), prepare=False)
        return bool(ids)

    def lend(self) -> Connection[Any]:
        """Only a job that uses the connection pays for a savepoint. Inside it, commit() raises."""
        if self._savepoint is None:
            self._savepoint = Transaction(self._connection).__enter__()
        return self._connection

    def _perform(self, handler: Handler, job: Job) -> bool:
        try:
            if (result := handler(job)) is not None and isawaitable(result):
                finish(result)
            if self._savepoint:
                # A swallowed error or a deferred constraint fails this job, not the batch's COMMIT.
                self._connection.execute(
                    "SET CONSTRAINTS ALL IMMEDIATE; SET CONSTRAINTS ALL DEFERRED"
                )
        except Exception as error:
            self._leave_savepoint(error)
            if self._connection.closed:
                raise
            log.exception("job %d (%s) failed on attempt %d", job.id, job.task, job.attempt)
            text = _storable("".join(traceback.format_exception(error))[-_LONGEST_ERROR:])
            delay = self._policy.backoff(job.attempt)
            self._count(_COUNT_FAILURE, [text, delay, job.id], self._policy.max_failures)
            return False
        if self._savepoint:
            self._leave_savepoint(None)
        return True

    def _leave_savepoint(self, error: Exception | None) -> None:
        savepoint, self._savepoint = self._savepoint, None
        if savepoint:
            savepoint.__exit__(type(error) if error else None, error, None)

    def _count(self, update: str, params: list[object], limit: int) -> None:
        rows = self._connection.execute(update.encode(), params).fetchall()
        if dead := [job_id for job_id, count in rows if count >= limit]:
            self._connection.execute("SELECT racekit_bury(%s::bigint[])", [dead])
            log.error("dead-lettered: %s", ", ".join(map(str, dead)))


def _storable(text: str) -> str:
    """Text that PostgreSQL stores in any encoding."""
    return text.replace("\0", r"\x00").encode("ascii", "backslashreplace").decode()
