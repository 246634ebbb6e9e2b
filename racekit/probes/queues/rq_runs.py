"""RQ's jobs as they run, on a worker or on a queue that is not async."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Callable
from typing import Any

from rq import Retry, get_current_job
from rq.job import Job

from racekit.probes.patches import Patches
from racekit.probes.queues.announcing import attempted, running
from racekit.probes.queues.rq_calls import stored


def attach(patches: Patches) -> None:
    patches.wrap(Job, "perform", lambda perform: lambda job: _run(job, lambda: perform(job)))
    if begun := get_current_job():
        _catch_up_with(patches, begun)


def _run(job: Any, body: Callable[[], object]) -> object:
    # RQ counts only the retries that a job asks for by returning Retry.
    attempt = (getattr(job, "number_of_retries", None) or 0) + 1
    with running(described := attempted(stored, job), attempt):
        result = body()
        if described:
            described.wants_retry = type(result) is Retry
        return result


def _catch_up_with(patches: Patches, begun: Job) -> None:
    """A plain `rq worker` imports the application, and so racekit, anew inside each `perform`.

    It then reads `job.func` once more, to call it.
    """
    read = vars(Job)["func"].fget

    def func(job: Job) -> Any:
        function = read(job)
        if job is not begun or get_current_job() is not job:
            return function

        def to_the_end(*args: Any, **kwargs: Any) -> object:
            result = function(*args, **kwargs)
            return asyncio.run(result) if asyncio.iscoroutine(result) else result

        return functools.wraps(function)(lambda *a, **k: _run(job, lambda: to_the_end(*a, **k)))

    patches.set(Job, "func", property(func))
