"""A thread that labels a slow job for `status`, and stops one that runs past its time limit."""

from __future__ import annotations

import asyncio
import contextvars
import ctypes
import os
import signal
import socket
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from inspect import isasyncgen, isawaitable, isgenerator
from typing import Any

import psycopg
from psycopg import Connection
from psycopg.pq import TransactionStatus

from racekit.errors import RacekitError
from racekit.probes.callbacks import finish
from racekit.queue.job import Handler, Job

SLOW_SECONDS = 1.0
GRACE_SECONDS = 5.0
"""How long a handler has to stop, after its time limit, before the worker goes on without it."""
_LONGEST_TICK = 0.25
# Applications keep SIGALRM for timeouts of their own. A stray SIGURG harms nobody.
_WAKING_SIGNAL = getattr(signal, "SIGURG", None)


class CurrentJob:
    """The job that is running, as the handler's thread and the watchdog's thread both see it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        """While the watchdog holds this, the job stays the current one."""
        self.job: Job | None = None
        self.started = 0.0
        self.verdict: Exception | None = None
        """Why the job fails whatever its handler does next, even if that swallows the error."""
        self.cancel_task: Callable[[], object] | None = None
        """Cancels an async handler. Safe on any thread."""
        self.is_labelled = False
        """Whether the session's application_name says which job this is."""
        self.is_overdue = False
        """Whether a job has run past its time limit. It is then the last on this connection."""
        self.is_abandoned = False
        """Whether that job did not stop, so that the worker has gone on without it."""

    def run(self, handler: Handler, job: Job) -> None:
        """Call the handler, and wait for any coroutine or future that it returns."""
        self.verdict, self.is_labelled, self.started = None, False, time.monotonic()
        try:
            self.job = job
            if (result := handler(job)) is not None:
                self._wait_for(result)
        finally:
            self.clear()

    def clear(self) -> None:
        with self.lock:
            self.job = None

    def label(self) -> bytes:
        """SQL that tells `racekit queue status` which job of a batch is running, and since when."""
        assert self.job
        self.is_labelled = True
        return f"""
            SELECT set_config('application_name', ltrim(
                left(current_setting('application_name'), 20) || ' job {self.job.id} since '
                || round(extract(epoch FROM clock_timestamp())::numeric - {self.seconds:.1f}, 1)
            ), true)
        """.encode()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    def _wait_for(self, result: object) -> None:
        if isinstance(result, Future):
            self._wait_for(result.result())
        elif isawaitable(result):
            finish(self._await(result))
        else:
            _refuse_generator(result)

    async def _await(self, awaitable: Awaitable[object]) -> None:
        task = asyncio.current_task()
        assert task
        self.cancel_task = partial(task.get_loop().call_soon_threadsafe, task.cancel)
        try:
            result: object = awaitable
            # An async decorator may return the coroutine of the function that it wraps.
            while isawaitable(result) or isinstance(result, Future):
                result = await (result if isawaitable(result) else asyncio.wrap_future(result))
            _refuse_generator(result)
        finally:
            with self.lock:
                self.cancel_task = None


def _refuse_generator(result: object) -> None:
    if isgenerator(result) or isasyncgen(result):
        raise TypeError("the handler returned a generator, whose work has not been done")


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
