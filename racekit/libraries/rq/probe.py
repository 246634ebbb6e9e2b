"""RQ's enqueues, and its jobs as they run.

A job put on the caller's own pipeline is published when that pipeline is executed.
"""

from __future__ import annotations

import asyncio
import functools
import inspect
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from redis.client import Pipeline
from rq import Retry, get_current_job
from rq.job import Job
from rq.queue import Queue
from rq.registry import BaseRegistry

from racekit.libraries.rq import NAME, calls
from racekit.libraries.rq.calls import described, goes_at_once, stored
from racekit.probes import stream
from racekit.probes.enqueues.wrapping import (
    announcing,
    describe_run,
    note_sent,
    observe,
    observed,
    or_blind_spot,
    running,
)
from racekit.probes.patches import Function, Patches
from racekit.probes.publications import JobBatch, Publication

_waiting: WeakKeyDictionary[Any, list[Publication]] = WeakKeyDictionary()


def attach(patches: Patches) -> None:
    for name in ("enqueue_job", "schedule_job", "enqueue_many"):
        patches.wrap(Queue, name, _noting_jobs)
    observe(patches, Queue, "enqueue_job", _enqueue_job)
    observe(patches, Queue, "schedule_job", _schedule_job)
    observe(patches, Queue, "enqueue_many", _enqueue_many)
    # Not behind a mock, since describing it may take a call to Redis.
    patches.wrap(BaseRegistry, "requeue", lambda original: observed(original, _requeue))
    patches.wrap(Pipeline, "execute", _executing)
    patches.wrap(Pipeline, "reset", _discarding)
    patches.on_undo(_waiting.clear)
    calls.attach(patches)
    patches.wrap(Job, "perform", lambda perform: lambda job: _run(job, lambda: perform(job)))
    if begun := get_current_job():
        _catch_up_with(patches, begun)


def _enqueue_job(
    queue: Any, /, job: Any, pipeline: Any = None, at_front: Any = False, unique: Any = False
) -> Publication | None:
    return stored(job) if goes_at_once(queue, pipeline, unique) else None


def _schedule_job(
    queue: Any, /, job: Any, datetime: Any, pipeline: Any = None, unique: Any = False
) -> Publication | None:
    return stored(job, delayed=True) if pipeline is None or unique else None


def _requeue(registry: Any, /, job_or_id: Any, *_: Any, **__: Any) -> Publication:
    if isinstance(job_or_id, str):
        job_or_id = registry.job_class.fetch(job_or_id, registry.connection, registry.serializer)
    return stored(job_or_id)


def _enqueue_many(
    queue: Any, /, job_datas: Any, pipeline: Any = None, *_: Any, **__: Any
) -> Publication | None:
    listed = type(job_datas) in (list, tuple)
    if not goes_at_once(queue, pipeline) or (listed and not job_datas):
        return None
    parts = [described(data.func, data.args, data.kwargs) for data in job_datas] if listed else []
    return JobBatch(NAME, parts, "enqueue_many")


def _noting_jobs(original: Function) -> Function:
    signature = inspect.signature(original)

    def enqueue(queue: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = original(queue, *args, **kwargs)
        with or_blind_spot("an RQ job that could not be described"):
            given = signature.bind(queue, *args, **kwargs).arguments
            pipeline, delayed = given.get("pipeline"), "datetime" in given
            inline = not delayed and not queue.is_async
            jobs = result if type(result) is list else [result]
            if pipeline is not None and not inline and not given.get("unique"):
                _wait_for(pipeline, jobs, delayed)
            else:
                for job in jobs:
                    note_sent(stored(job))
        return result

    return enqueue


def _wait_for(pipeline: Any, jobs: list[Any], delayed: bool) -> None:
    # A worker schedules a retry or a repeat on a pipeline of its own.
    new = [stored(job, delayed=delayed) for job in jobs if not (delayed and job.started_at)]
    if new and not isinstance(pipeline, Pipeline):
        stream.blind_spot(f"an RQ job on a {type(pipeline).__name__}, which is not redis-py's")
    elif new:
        _waiting.setdefault(pipeline, []).extend(new)
        stream.postponed()


def _executing(original: Function) -> Function:
    def execute(pipeline: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not (jobs := _waiting.pop(pipeline, None) if _waiting else None):
            return original(pipeline, *args, **kwargs)
        with announcing(jobs[0] if len(jobs) == 1 else JobBatch(NAME, jobs)):
            return original(pipeline, *args, **kwargs)

    return execute


def _discarding(original: Function) -> Function:
    def reset(pipeline: Any) -> Any:
        if _waiting:
            _waiting.pop(pipeline, None)
        return original(pipeline)

    return reset


def _run(job: Any, body: Callable[[], object]) -> object:
    # RQ counts only the retries that a job asks for by returning Retry.
    attempt = (getattr(job, "number_of_retries", None) or 0) + 1
    with running(described := describe_run(stored, job), attempt):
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
