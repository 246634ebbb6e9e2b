"""RQ's enqueues, and its jobs as they run.

A job put on the caller's own pipeline is published when that pipeline is executed.
"""

from __future__ import annotations

import asyncio
import functools
import inspect
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any
from weakref import WeakKeyDictionary

from redis.client import Pipeline
from rq import Retry, get_current_job
from rq.decorators import job as job_decorator
from rq.job import Job
from rq.queue import Queue
from rq.registry import BaseRegistry

from racekit.durations import seconds_until
from racekit.libraries.rq import NAME
from racekit.probes import stream
from racekit.probes.enqueues import call_registry
from racekit.probes.enqueues.call_registry import EnqueueMethod, Unbuilt, name_and_body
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

_DELAY_OPTIONS = frozenset({"depends_on", "job_id", "at_front"})
_OPTIONS = _DELAY_OPTIONS | {
    *("job_timeout", "description", "result_ttl", "ttl", "failure_ttl", "meta", "retry", "repeat"),
    *("on_success", "on_failure", "on_stopped", "rate_limit", "webhooks", "pipeline", "unique"),
}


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
    _declare_calls(patches)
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
    with running(publication := describe_run(stored, job), attempt):
        result = body()
        if publication:
            publication.wants_retry = type(result) is Retry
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


def _declare_calls(patches: Patches) -> None:
    """The calls above the probe, which a test may mock."""
    call_registry.declare(
        patches,
        Queue,
        {
            "enqueue": EnqueueMethod(enqueue),
            "enqueue_call": EnqueueMethod(enqueue_call),
            "enqueue_at": EnqueueMethod(_enqueue_later),
            "enqueue_in": EnqueueMethod(_enqueue_later),
        },
    )
    call_registry.declare_class(patches, Queue, lambda kind, /, *_, **__: Unbuilt(kind))
    constants = job_decorator.__call__.__code__.co_consts
    delay = [code for code in constants if isinstance(code, CodeType)]
    call_registry.recognise(
        patches, lambda f: _delay(f) if type(f) is FunctionType and f.__code__ in delay else None
    )


def described(function: Any, args: Any, kwargs: Any, *, delayed: bool = False) -> Publication:
    name, function = name_and_body(function)
    return Publication(
        NAME, name, tuple(args or ()), dict(kwargs or {}), function, function, delayed=delayed
    )


def stored(job: Any, *, delayed: bool = False) -> Publication:
    function = job.func_name if job.instance is None else getattr(job.instance, job.func_name)
    publication = described(function, job.args, job.kwargs, delayed=delayed)
    # Reading `job.id` would make one up, and RQ refuses a unique job that has none.
    publication.job_id, publication.result = job._id, job
    return publication


def goes_at_once(queue: Any, pipeline: Any, unique: Any = False) -> bool:
    return pipeline is None or bool(unique) or not getattr(queue, "_is_async", True)


def enqueue(queue: Any, /, f: Any, *args: Any, **kwargs: Any) -> Publication | None:
    if not goes_at_once(queue, kwargs.get("pipeline"), kwargs.get("unique")):
        return None
    if "args" in kwargs or "kwargs" in kwargs:
        publication = described(f, kwargs.get("args"), kwargs.get("kwargs"))
    else:
        publication = described(f, args, {n: v for n, v in kwargs.items() if n not in _OPTIONS})
    publication.client = queue
    return publication


def enqueue_call(
    queue: Any, /, func: Any, args: Any = None, kwargs: Any = None, *_: Any, **options: Any
) -> Publication | None:
    return enqueue(queue, func, args=args, kwargs=kwargs, **options)


def would_defer(queue: Any, /, *_: Any, **__: Any) -> bool:
    """Whether django-rq holds this queue's jobs until a commit or the end of the request."""
    found = call_registry.method(queue, "enqueue_call")
    return bool(isinstance(found, EnqueueMethod) and found.deferred and found.deferred())


def _enqueue_later(queue: Any, /, *args: Any, **kwargs: Any) -> Publication | None:
    when = args[0] if args else kwargs.pop("datetime", None) or kwargs.pop("time_delta", None)
    job = args[1:] or (kwargs.pop("f" if "f" in kwargs else "func"),)
    if publication := enqueue(queue, *job, **kwargs):
        publication.delayed, publication.delay = True, seconds_until(when)
    return publication


def _delay(delay: Any) -> EnqueueMethod:
    closure = inspect.getclosurevars(delay).nonlocals
    decorator = closure["self"]
    queue = Unbuilt(decorator.queue_class) if isinstance(decorator.queue, str) else decorator.queue

    def describe(*args: Any, **kwargs: Any) -> Publication | None:
        own = {name: value for name, value in kwargs.items() if name not in _DELAY_OPTIONS}
        return enqueue_call(queue, closure["f"], args, own)

    return EnqueueMethod(describe, lambda *_, **__: would_defer(queue))
