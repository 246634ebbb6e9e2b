"""How a worker with nothing to do sleeps without missing a job.

An enqueue notifies only if it finds a worker idle. So a worker first says that it is idle, then
asks whether any enqueue is still uncommitted, and then claims once more. Each job is thus either
notified, or found by that claim, or waited for with short naps.
"""

from __future__ import annotations

import selectors
import socket
import time
from contextlib import suppress
from functools import partial
from typing import Any

import psycopg
from psycopg import Connection
from psycopg.pq import TransactionStatus
from psycopg.sql import SQL

_SHORTEST_NAP, _LONGEST_NAP = 0.005, 0.1
_SET_UP = """
    SELECT pg_backend_pid(), racekit_lock_number('idle', %(queue)s),
           racekit_lock_number('enqueuing', %(queue)s)
"""
# In this order, so that the last question sees a job whose enqueue has just ended. It has one
# half for each of the two indexes.
_LOOK_AHEAD = SQL("""
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SELECT CASE WHEN {becomes_idle} THEN pg_advisory_lock_shared({idle}) END;
    SELECT {listens} AND racekit_is_held({enqueuing});
    SELECT extract(epoch FROM least(
        (SELECT min(run_at) FROM racekit_jobs
         WHERE queue = {queue} AND run_at > now() AND crashes = 0),
        (SELECT min(run_at) FROM racekit_jobs
         WHERE queue = {queue} AND run_at > now() AND crashes > 0)
    ))::float - extract(epoch FROM clock_timestamp())::float;
    COMMIT
""")


class Wakeups:
    """Call `wait` after each claim that found nothing. A `Batch` reports those that found a job."""

    def __init__(
        self, connection: Connection[Any], queue: str, bell: socket.socket, poll_seconds: float
    ) -> None:
        self._connection, self._poll_seconds = connection, poll_seconds
        self._is_idle = self._is_notified = False
        self._nap = _SHORTEST_NAP
        self._wake_at = 0.0
        ((backend, idle, enqueuing),) = connection.execute(_SET_UP, {"queue": queue})
        # A pooler makes up the process id. LISTEN would stay on a session that others get next.
        self._listens = backend == connection.info.backend_pid
        if self._listens:
            connection.add_notify_handler(self._on_notify)
            connection.execute("LISTEN racekit_jobs")
        look_ahead = partial(
            _LOOK_AHEAD.format, queue=queue, idle=idle, enqueuing=enqueuing, listens=self._listens
        )
        self._first_look = look_ahead(becomes_idle=self._listens).as_bytes(connection)
        self._later_look = look_ahead(becomes_idle=False).as_bytes(connection)
        self._unlock = f"pg_advisory_unlock_shared({idle})"
        self._selector = selectors.DefaultSelector()
        self._selector.register(bell, selectors.EVENT_READ)
        self._selector.register(connection.fileno(), selectors.EVENT_READ)

    @property
    def if_claimed(self) -> str:
        """SQL for a claim to evaluate if it finds a job, which spares that job a round trip."""
        return self._unlock if self._is_idle and self._listens else "NULL"

    def busy(self) -> None:
        self._is_idle = False

    def wait(self) -> None:
        """Returns when it is time to claim again."""
        if self._is_idle and self._wake_at and not self._is_notified:
            self._selector.select(self._wake_at - time.monotonic())
            # A job may have come, so the claim goes first. It also reads the notification.
            self._wake_at = 0.0
        else:
            self._is_notified = False
            self._wake_at = time.monotonic() + self._longest_sleep()

    def close(self) -> None:
        """Leaves nothing behind on a connection that goes back to a pool."""
        self._selector.close()
        if self._connection.pgconn.transaction_status != TransactionStatus.IDLE:
            self._connection.close()
        elif self._listens:
            self._connection.remove_notify_handler(self._on_notify)
            with suppress(psycopg.Error):
                self._connection.execute(
                    f"UNLISTEN racekit_jobs; SELECT {self.if_claimed}".encode()
                )

    def _longest_sleep(self) -> float:
        cursor = self._connection.execute(self._later_look if self._is_idle else self._first_look)
        if not self._is_idle:
            self._is_idle, self._nap = True, _SHORTEST_NAP
        answers = []
        while cursor.nextset() and cursor.description:
            answers.append(cursor.fetchall()[0][0])
        _, is_anyone_enqueuing, due_in = answers
        seconds = self._poll_seconds
        if is_anyone_enqueuing:
            seconds, self._nap = min(seconds, self._nap), min(self._nap * 2, _LONGEST_NAP)
        return seconds if due_in is None else min(seconds, float(due_in))

    def _on_notify(self, _: object) -> None:
        self._is_notified = True
