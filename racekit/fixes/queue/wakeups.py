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
from typing import Any

import psycopg
from psycopg import Connection
from psycopg.pq import TransactionStatus

_SHORTEST_NAP, _LONGEST_NAP = 0.005, 0.1
_BECOME_IDLE = "SELECT pg_advisory_lock_shared(racekit_lock_number('idle', %s))"
_BECOME_BUSY = "SELECT pg_advisory_unlock_shared(racekit_lock_number('idle', %s))"
_IS_ANYONE_ENQUEUING = "SELECT racekit_is_held(racekit_lock_number('enqueuing', %s))"
# One half for each of the two indexes.
_NEXT_RUN_TIME = """
    SELECT min(run_at) FROM racekit_jobs WHERE queue = %(queue)s AND run_at > now() AND crashes
"""
_UNTIL_NEXT_JOB = f"""
    SELECT extract(epoch FROM least(({_NEXT_RUN_TIME} = 0), ({_NEXT_RUN_TIME} > 0)))::float
        - extract(epoch FROM clock_timestamp())::float
"""


class Wakeups:
    """Call `wait` after each claim that found nothing, and `busy` after each that found a job."""

    def __init__(
        self, connection: Connection[Any], queue: str, bell: socket.socket, poll_seconds: float
    ) -> None:
        self._connection, self._queue, self._poll_seconds = connection, queue, poll_seconds
        self._is_idle = self._is_notified = False
        self._nap = _SHORTEST_NAP
        self._wake_at = 0.0
        ((backend,),) = connection.execute("SELECT pg_backend_pid()")
        # A pooler makes up the process id. LISTEN would stay on a session that others get next.
        self._listens = backend == connection.info.backend_pid
        if self._listens:
            connection.add_notify_handler(self._on_notify)
            connection.execute("LISTEN racekit_jobs")
        self._selector = selectors.DefaultSelector()
        self._selector.register(bell, selectors.EVENT_READ)
        self._selector.register(connection.fileno(), selectors.EVENT_READ)

    def wait(self) -> None:
        """Returns when it is time to claim again."""
        if not self._is_idle:
            if self._listens:
                self._connection.execute(_BECOME_IDLE, [self._queue])
            self._is_idle, self._nap = True, _SHORTEST_NAP
        elif self._wake_at and not self._is_notified:
            self._selector.select(self._wake_at - time.monotonic())
            # A job may have come, so the claim goes first. It also reads the notification.
            self._wake_at = 0.0
            return
        self._is_notified = False
        self._wake_at = time.monotonic() + self._longest_sleep()

    def busy(self) -> None:
        if self._is_idle and self._listens:
            self._connection.execute(_BECOME_BUSY, [self._queue])
        self._is_idle = False

    def close(self) -> None:
        """Leaves nothing behind on a connection that goes back to a pool."""
        self._selector.close()
        if self._connection.pgconn.transaction_status != TransactionStatus.IDLE:
            self._connection.close()
        elif self._listens:
            self._connection.remove_notify_handler(self._on_notify)
            with suppress(psycopg.Error):
                self.busy()
                self._connection.execute("UNLISTEN racekit_jobs")

    def _longest_sleep(self) -> float:
        seconds = self._poll_seconds
        if self._listens:
            # First, so that the next question sees a job whose enqueue has just ended.
            ((is_anyone_enqueuing,),) = self._connection.execute(
                _IS_ANYONE_ENQUEUING, [self._queue]
            )
            if is_anyone_enqueuing:
                seconds, self._nap = min(seconds, self._nap), min(self._nap * 2, _LONGEST_NAP)
        ((due_in,),) = self._connection.execute(_UNTIL_NEXT_JOB, {"queue": self._queue})
        return seconds if due_in is None else min(seconds, float(due_in))

    def _on_notify(self, _: object) -> None:
        self._is_notified = True
