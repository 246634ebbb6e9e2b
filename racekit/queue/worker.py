"""A worker: runs batches, sleeps until there is more, reconnects, and stops when told."""

from __future__ import annotations

import asyncio
import contextvars
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any

import psycopg

from racekit.errors import OutageError, RacekitError
from racekit.queue import schema
from racekit.queue.batch import Batch, BrokenBatchError, Policy, Unsettled, log
from racekit.queue.job import Handler, Job, one_handler
from racekit.queue.session import Connect, Session, open_session
from racekit.queue.wakeups import Wakeups
from racekit.queue.watchdog import Watchdog, interruptible

_PARTITION_SECONDS = 3600
_FIRST_RECONNECT_WAIT, _LONGEST_RECONNECT_WAIT = 0.1, 5.0
# No queue has an empty name, so this takes nothing. It fails on a replica, or without rights.
_TRY_CLAIM = "SELECT racekit_claim('', 1)"


class Worker:
    """Runs the jobs of one queue.

    `database` is a connection string, or a function that opens a psycopg connection.

    `handlers` maps task names to functions of a `Job`, or is one function for every task.
    The other options are `queue`, `batch_size`, `max_failures`, `max_crashes`, `backoff` and
    `time_limit`.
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
        self._unsettled: Unsettled | None = None
        # Plain flags and a socket, since a signal handler must take no lock.
        self._stopping = False
        self._alarm: socket.socket | None = None

    def run(self, *, until_empty: bool = False) -> None:
        """Work until `stop()`, SIGTERM or SIGINT, or with `until_empty` until no job is due."""
        bell, self._alarm = socket.socketpair()
        work = partial(self._work, bell, until_empty)
        with bell, self._alarm, self._stopping_on_signals(), interruptible():
            if asyncio.events._get_running_loop():
                # This call blocks the thread's loop, so nothing async could finish on this thread.
                self._run_on_another_thread(work)
            else:
                work()

    def stop(self) -> None:
        """Let the current job finish, and give the rest of its batch back. Safe on any thread."""
        self._stopping = True
        if self._alarm:
            with suppress(OSError):
                self._alarm.send(b".")

    def _run_on_another_thread(self, work: Callable[[], object]) -> None:
        outcome: Future[object] = Future()

        def report() -> None:
            try:
                outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(error)

        # A daemon, so that a second signal still ends the process at once.
        threading.Thread(target=contextvars.copy_context().run, args=[report], daemon=True).start()
        try:
            outcome.result()
        finally:
            if not outcome.done():
                self.stop()

    def _work(self, bell: socket.socket, until_empty: bool) -> None:
        # A failure that is not yet recorded is worth one more connection, even when stopping.
        while not self._stopping or self._unsettled:
            try:
                with open_session(self._connect) as session:
                    if self._serve(session, bell, until_empty):
                        return
            except Exception as error:
                # An error before the first claim is more likely a wrong setting than an outage.
                if not self._has_started:
                    raise
                # Returning would say that every due job has been tried.
                if until_empty and isinstance(error, OutageError):
                    raise
                if self._stopping:
                    log.warning("stopped after an error: %s", error)
                    return
                self._wait_to_reconnect(error, bell)

    def _serve(self, session: Session, bell: socket.socket, until_empty: bool) -> bool:
        """Returns whether the work is over, and False if it needs a new connection."""
        connection, batch = session.connection, self._prepare(session)

        def take_over(job: Job, error: Exception) -> None:
            log.error("job %d does not stop, so the worker goes on in another thread", job.id)
            self._unsettled = batch.unsettled(job, error)
            self._work(bell, until_empty)

        watchdog = Watchdog(connection, batch.current, self._policy.time_limit, take_over)
        wakeups = Wakeups(connection, self._policy.queue, bell, self._poll_seconds)
        partitions_due = 0.0
        try:
            with watchdog.watching(), closing(wakeups):
                while not self._stopping:
                    if time.time() >= partitions_due:
                        connection.execute("SELECT racekit_make_partitions()")
                        partitions_due = time.time() + _PARTITION_SECONDS
                    had_jobs = batch.run(self._handler, lambda: self._stopping, wakeups)
                    self._reconnect_wait = _FIRST_RECONNECT_WAIT
                    if batch.current.is_overdue:
                        # The job may have left a thread behind that still holds the connection.
                        connection.close()
                        return False
                    if had_jobs:
                        continue
                    if until_empty:
                        break
                    wakeups.wait()
        except BrokenBatchError as broken:
            connection.close()
            if not batch.current.is_abandoned:
                self._unsettled = broken.unsettled
                return False
            watchdog.join()
        return True

    def _prepare(self, session: Session) -> Batch:
        connection = session.connection
        schema.require(connection)
        connection.execute(_TRY_CLAIM)
        self._has_started = True
        ((installation,),) = connection.execute("SELECT installation FROM racekit_schema")
        batch = Batch(connection, self._policy, installation, session)
        # One try only, so that it is never counted twice. Failing that, it counts as a crash.
        unsettled, self._unsettled = self._unsettled, None
        if unsettled:
            batch.settle(unsettled)
        return batch

    def _wait_to_reconnect(self, error: Exception, bell: socket.socket) -> None:
        """Whatever went wrong: after a failover, even a live connection may be to a replica."""
        # Anything but the database's refusal came from an after-commit callback.
        explains_itself = isinstance(error, psycopg.Error | RacekitError)
        log.warning("will reconnect after an error: %s", error, exc_info=not explains_itself)
        bell.settimeout(self._reconnect_wait)
        with suppress(TimeoutError):
            bell.recv(1, socket.MSG_PEEK)
        self._reconnect_wait = min(self._reconnect_wait * 2, _LONGEST_RECONNECT_WAIT)

    @contextmanager
    def _stopping_on_signals(self) -> Iterator[None]:
        def on_signal(number: int, _: object) -> None:
            # The previous handler gets a second signal, which then stops the process at once.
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
