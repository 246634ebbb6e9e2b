"""A worker: runs batches, sleeps until there is more, reconnects, and stops when told."""

from __future__ import annotations

import selectors
import signal
import socket
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg import Connection

from racekit.fixes.queue import schema
from racekit.fixes.queue.batch import Batch, Policy, log
from racekit.fixes.queue.job import Handler, Job

_PARTITION_SECONDS = 3600
_LONGEST_RECONNECT_WAIT = 5.0
_UNTIL_NEXT_JOB = """
    SELECT extract(epoch FROM min(run_at) - clock_timestamp())::float FROM racekit_jobs
    WHERE queue = %s AND crashes = 0 AND run_at > now()
"""


class Worker:
    """`handlers` maps task names to functions of a `Job`, or is one function for every task.

    The other options are `queue`, `batch_size`, `max_failures`, `max_crashes` and `backoff`.
    """

    def __init__(
        self,
        dsn: str,
        handlers: Mapping[str, Handler] | Handler,
        *,
        poll_seconds: float = 1.0,
        **options: Any,
    ) -> None:
        self._dsn, self._poll_seconds, self._policy = dsn, poll_seconds, Policy(**options)
        self._handler = handlers if callable(handlers) else _by_task(handlers)
        # A plain flag and a socket, since a signal handler must take no lock.
        self._stopping = False
        self._notified = False
        self._alarm: socket.socket | None = None
        self._has_connected = False

    def run(self, *, until_empty: bool = False) -> None:
        """Work until `stop()`, SIGTERM or SIGINT, or with `until_empty` until no job is due."""
        bell, self._alarm = socket.socketpair()
        wait = 0.05
        with bell, self._alarm, self._stopping_on_signals():
            while not self._stopping:
                connection = None
                try:
                    connection = psycopg.connect(self._dsn, autocommit=True, prepare_threshold=None)
                    wait = 0.05
                    self._serve(connection, bell, until_empty)
                    return
                except Exception as error:
                    lost = connection is None or connection.closed
                    # A server that was never there is more likely a typing mistake than an outage.
                    if not (lost and self._has_connected):
                        raise
                    log.warning("lost the database, and will reconnect: %s", error)
                    _sleep(bell, wait := min(wait * 2, _LONGEST_RECONNECT_WAIT))
                finally:
                    if connection:
                        connection.close()

    def stop(self) -> None:
        """Let the job in hand finish, and give the rest of its batch back. Safe on any thread."""
        self._stopping = True
        if self._alarm:
            with suppress(OSError):
                self._alarm.send(b".")

    def _serve(self, connection: Connection[Any], bell: socket.socket, until_empty: bool) -> None:
        schema.require(connection)
        self._has_connected = True
        ((installation,),) = connection.execute("SELECT installation FROM racekit_schema")
        batch = Batch(connection, self._policy, installation)
        connection.add_notify_handler(self._on_notify)
        connection.execute("LISTEN racekit_jobs")
        partitions_due = 0.0
        with selectors.DefaultSelector() as selector:
            selector.register(bell, selectors.EVENT_READ)
            selector.register(connection.fileno(), selectors.EVENT_READ)
            while not self._stopping:
                if time.time() >= partitions_due:
                    connection.execute("SELECT racekit_make_partitions()")
                    partitions_due = time.time() + _PARTITION_SECONDS
                self._notified = False
                if self._run_batch(batch, connection, bell):
                    continue
                if until_empty:
                    return
                ((due_in,),) = connection.execute(_UNTIL_NEXT_JOB, [self._policy.queue])
                # The notification itself is read along with the next claim.
                if not self._notified:
                    selector.select(min(self._poll_seconds, due_in or self._poll_seconds))

    def _run_batch(self, batch: Batch, connection: Connection[Any], bell: socket.socket) -> bool:
        try:
            return batch.run(self._handler, lambda: self._stopping)
        except Exception:
            if connection.closed:
                raise
            # An after-commit callback raised, or the server refused the batch, which then counts
            # as a crash. Neither must stop the worker, nor make it spin.
            log.exception("a batch did not end cleanly")
            connection.execute("ROLLBACK")
            _sleep(bell, self._poll_seconds)
            return True

    def _on_notify(self, _: object) -> None:
        self._notified = True

    @contextmanager
    def _stopping_on_signals(self) -> Iterator[None]:
        def on_signal(number: int, _: object) -> None:
            # A second one is for someone who cannot wait.
            signal.signal(number, previous[number])
            self.stop()

        on_main_thread = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGTERM, signal.SIGINT) if on_main_thread else ()
        previous: dict[int, Any] = {number: signal.signal(number, on_signal) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)


def _sleep(bell: socket.socket, seconds: float) -> None:
    bell.settimeout(seconds)
    with suppress(TimeoutError):
        bell.recv(1, socket.MSG_PEEK)


def _by_task(handlers: Mapping[str, Handler]) -> Handler:
    def handle(job: Job) -> object:
        # An ordinary failure: during a deploy, a newer worker may know the task.
        if job.task not in handlers:
            raise LookupError(f"this worker has no handler for the task {job.task!r}")
        return handlers[job.task](job)

    return handle
