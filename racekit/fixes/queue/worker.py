"""A worker: runs batches, sleeps until there is more, reconnects, and stops when told."""

from __future__ import annotations

import selectors
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import Any

import psycopg
from psycopg import Connection
from psycopg.rows import tuple_row

from racekit.errors import RacekitError
from racekit.fixes.queue import schema
from racekit.fixes.queue.batch import Batch, Policy, log
from racekit.fixes.queue.handlers import one_handler
from racekit.fixes.queue.job import Handler

Connect = Callable[[], AbstractContextManager[Connection[Any]]]

_PARTITION_SECONDS = 3600
_FIRST_RECONNECT_WAIT, _LONGEST_RECONNECT_WAIT = 0.1, 5.0
# No queue has an empty name, so this takes nothing. It fails on a replica, or without rights.
_TRY_CLAIM = "SELECT racekit_claim('', 1)"
_UNTIL_NEXT_JOB = """
    SELECT extract(epoch FROM min(run_at) - clock_timestamp())::float FROM racekit_jobs
    WHERE queue = %s AND crashes = 0 AND run_at > now()
"""


class Worker:
    """`database` is a connection string, or a function that opens a psycopg connection.

    `handlers` maps task names to functions of a `Job`, or is one function for every task.
    The other options are `queue`, `batch_size`, `max_failures`, `max_crashes` and `backoff`.
    """

    def __init__(
        self,
        database: str | Connect,
        handlers: Mapping[str, Handler] | Handler,
        *,
        poll_seconds: float = 1.0,
        **options: Any,
    ) -> None:
        if not poll_seconds > 0:
            raise ValueError("poll_seconds must be above 0")
        self._connect = database if callable(database) else partial(psycopg.connect, database)
        self._handler = one_handler(handlers)
        self._poll_seconds, self._policy = poll_seconds, Policy(**options)
        self._has_started = False
        self._reconnect_wait = _FIRST_RECONNECT_WAIT
        # Plain flags and a socket, since a signal handler must take no lock.
        self._stopping = False
        self._notified = False
        self._alarm: socket.socket | None = None

    def run(self, *, until_empty: bool = False) -> None:
        """Work until `stop()`, SIGTERM or SIGINT, or with `until_empty` until no job is due."""
        bell, self._alarm = socket.socketpair()
        with bell, self._alarm, self._stopping_on_signals():
            while not self._stopping:
                try:
                    with self._connect() as connection:
                        self._serve(connection, self._prepare(connection), bell, until_empty)
                    return
                except Exception as error:
                    # What has never worked is more likely a mistake than an outage.
                    if not self._has_started:
                        raise
                    self._wait_to_reconnect(error, bell)

    def stop(self) -> None:
        """Let the job in hand finish, and give the rest of its batch back. Safe on any thread."""
        self._stopping = True
        if self._alarm:
            with suppress(OSError):
                self._alarm.send(b".")

    def _prepare(self, connection: Connection[Any]) -> Batch:
        connection.autocommit, connection.row_factory = True, tuple_row
        # A pooler may give each transaction another session, without the prepared statements.
        connection.prepare_threshold = None
        schema.require(connection)
        connection.execute(_TRY_CLAIM)
        self._has_started = True
        ((installation, backend),) = connection.execute(
            "SELECT installation, pg_backend_pid() FROM racekit_schema"
        )
        # A pooler makes up the process id. LISTEN would stay on a session that others get next.
        if backend == connection.info.backend_pid:
            connection.add_notify_handler(self._on_notify)
            connection.execute("LISTEN racekit_jobs")
        return Batch(connection, self._policy, installation)

    def _serve(
        self, connection: Connection[Any], batch: Batch, bell: socket.socket, until_empty: bool
    ) -> None:
        partitions_due = 0.0
        with selectors.DefaultSelector() as selector:
            selector.register(bell, selectors.EVENT_READ)
            selector.register(connection.fileno(), selectors.EVENT_READ)
            while not self._stopping:
                if time.time() >= partitions_due:
                    connection.execute("SELECT racekit_make_partitions()")
                    partitions_due = time.time() + _PARTITION_SECONDS
                self._notified = False
                had_jobs = batch.run(self._handler, lambda: self._stopping)
                self._reconnect_wait = _FIRST_RECONNECT_WAIT
                if had_jobs:
                    continue
                if until_empty:
                    return
                ((due_in,),) = connection.execute(_UNTIL_NEXT_JOB, [self._policy.queue])
                # The notification itself is read along with the next claim.
                if not self._notified:
                    selector.select(min(self._poll_seconds, due_in or self._poll_seconds))

    def _wait_to_reconnect(self, error: Exception, bell: socket.socket) -> None:
        """Whatever went wrong: after a failover, even a live connection may be to a replica."""
        # Anything but the database's refusal came from an after-commit callback.
        explains_itself = isinstance(error, psycopg.Error | RacekitError)
        log.warning("will reconnect after an error: %s", error, exc_info=not explains_itself)
        bell.settimeout(self._reconnect_wait)
        with suppress(TimeoutError):
            bell.recv(1, socket.MSG_PEEK)
        self._reconnect_wait = min(self._reconnect_wait * 2, _LONGEST_RECONNECT_WAIT)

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
