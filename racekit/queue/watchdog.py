"""A thread that labels a slow job for `status`, and stops one that runs past its time limit."""

from __future__ import annotations

import contextvars
import ctypes
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg import Connection
from psycopg.pq import TransactionStatus

from racekit.errors import RacekitError
from racekit.queue.current_job import CurrentJob
from racekit.queue.job import Job

SLOW_SECONDS = 1.0
GRACE_SECONDS = 5.0
"""How long a handler has to stop, after its time limit, before the worker goes on without it."""
_LONGEST_TICK = 0.25
# Applications keep SIGALRM for timeouts of their own. A stray SIGURG harms nobody.
_WAKING_SIGNAL = getattr(signal, "SIGURG", None)


class TimeLimitError(RacekitError):
    """A job ran for longer than its worker allows."""


class Interruption(KeyboardInterrupt):
    """Raised inside a handler at its time limit. `except Exception` does not swallow it.

    Libraries clean up after it as after Ctrl-C. psycopg cancels the query on the application's own
    connection, which would otherwise stay busy and fail every later job.
    """


class Watchdog:
    """Watches the thread that makes it. If that is stuck for good, `take_over` runs on this one."""

    def __init__(
        self,
        connection: Connection[Any],
        current: CurrentJob,
        time_limit: float | None,
        take_over: Callable[[Job, Exception], None],
    ) -> None:
        self._connection, self._current = connection, current
        self._time_limit, self._take_over = time_limit, take_over
        self._watched = threading.get_ident()
        self._overdue_at = 0.0
        self._has_interrupted = False
        self._is_over = threading.Event()
        self._thread = threading.Thread(
            target=contextvars.copy_context().run, args=[self._watch], name="racekit", daemon=True
        )

    @contextmanager
    def watching(self) -> Iterator[None]:
        self._thread.start()
        try:
            yield
        finally:
            self._is_over.set()

    def join(self) -> None:
        self._thread.join()

    def _watch(self) -> None:
        current, limit = self._current, self._time_limit
        while not self._is_over.wait(min(_LONGEST_TICK, max(0.01, (limit or 1) / 4))):
            with current.lock:
                if (job := current.job) is None:
                    continue
                if limit is not None and current.seconds > limit:
                    self._stop(limit)
                elif current.seconds > SLOW_SECONDS and not current.is_labelled:
                    self._label()
            if current.is_abandoned:
                assert current.verdict
                self._take_over(job, current.verdict)
                return

    def _label(self) -> None:
        # The handler may be using the connection, and must never have to wait for long.
        if self._connection.lock.acquire(blocking=False):
            with suppress(psycopg.Error):
                pgconn = self._connection.pgconn
                is_ready = pgconn.transaction_status == TransactionStatus.INTRANS
                if is_ready and not pgconn.pipeline_status:
                    pgconn.exec_(self._current.label())
            self._connection.lock.release()

    def _stop(self, limit: float) -> None:
        """Cancel the job's task or query, then interrupt its thread, and at last abandon it."""
        current = self._current
        if is_first := not current.is_overdue:
            current.is_overdue, self._overdue_at = True, current.seconds
            current.verdict = current.verdict or TimeLimitError(
                f"the job ran past its time limit of {limit:g} s. If it needs longer, raise the "
                "worker's --time-limit."
            )
            if current.cancel_task:
                current.cancel_task()
        waited = current.seconds - self._overdue_at
        is_querying = self._connection.pgconn.transaction_status == TransactionStatus.ACTIVE
        if is_querying:
            with suppress(psycopg.Error):
                self._connection.cancel_safe(timeout=GRACE_SECONDS)
        if waited > GRACE_SECONDS and self._has_interrupted:
            current.is_abandoned = True
            self._cut_connection()
        elif not self._has_interrupted and (
            waited > GRACE_SECONDS / 2 or (is_first and not is_querying and not current.cancel_task)
        ):
            self._has_interrupted = True
            self._interrupt()

    def _interrupt(self) -> None:
        is_a_thread = ctypes.pythonapi.PyThreadState_SetAsyncExc(
            ctypes.c_ulong(self._watched), ctypes.py_object(Interruption)
        )
        # That is raised by the next line of Python. Only the main thread can be woken to run one.
        # Under gevent the id is a greenlet's, to which a signal would crash the process.
        if is_a_thread and _WAKING_SIGNAL and self._watched == threading.main_thread().ident:
            signal.pthread_kill(self._watched, _WAKING_SIGNAL)

    def _cut_connection(self) -> None:
        """The server rolls back. Closing would free memory that the handler may still be using."""
        with (
            suppress(OSError, psycopg.Error),
            socket.socket(fileno=os.dup(self._connection.fileno())) as duplicate,
        ):
            duplicate.shutdown(socket.SHUT_RDWR)


@contextmanager
def interruptible() -> Iterator[None]:
    """Lets a watchdog wake this thread from a blocking call, if it is the main thread."""
    if _WAKING_SIGNAL is None or threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(_WAKING_SIGNAL, lambda number, frame: None)
    try:
        yield
    finally:
        signal.signal(_WAKING_SIGNAL, previous)
