"""The job that is running, as the handler's thread and the watchdog's thread both see it."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from functools import partial
from inspect import isasyncgen, isawaitable, isgenerator

from racekit.probes.callbacks import finish
from racekit.queue.job import Handler, Job


class CurrentJob:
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
