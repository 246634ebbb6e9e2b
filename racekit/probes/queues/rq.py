"""RQ. A job put on the caller's own pipeline is published when that pipeline is executed."""

from __future__ import annotations

from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from redis.client import Pipeline
from rq.job import Job
from rq.queue import Queue

from racekit.probes import stream
from racekit.probes.patches import Function, Patches
from racekit.probes.publications import Publication, in_progress
from racekit.probes.queues import rq_calls
from racekit.probes.queues.announcing import announcing, attempted, observe, running
from racekit.probes.queues.batches import Batch
from racekit.probes.queues.rq_calls import LIBRARY, described, goes_at_once

_waiting: WeakKeyDictionary[Any, list[Publication]] = WeakKeyDictionary()


def attach(patches: Patches) -> None:
    observe(patches, Queue, "enqueue_job", _enqueue_job, lambda job: job.id)
    observe(patches, Queue, "schedule_job", _schedule_job, lambda job: job.id)
    observe(patches, Queue, "enqueue_many", _enqueue_many)
    patches.wrap(Queue, "enqueue_job", lambda original: _piping(original, 0, delayed=False))
    patches.wrap(Queue, "schedule_job", lambda original: _piping(original, 1, delayed=True))
    patches.wrap(Queue, "enqueue_many", lambda original: _piping(original, 0, delayed=False))
    patches.wrap(Queue, "_enqueue_job", _noting_id)
    patches.wrap(Pipeline, "execute", _executing)
    patches.wrap(Pipeline, "reset", _discarding)
    patches.wrap(Job, "perform", _performing)
    patches.on_undo(_waiting.clear)
    rq_calls.attach(patches)


def _stored(job: Any, *, delayed: bool = False) -> Publication:
    function = job.func_name if job.instance is None else getattr(job.instance, job.func_name)
    publication = described(function, job.args, job.kwargs, delayed=delayed)
    publication.job_id = job.id
    return publication


def _enqueue_job(
    queue: Any, /, job: Any, pipeline: Any = None, at_front: Any = False, unique: Any = False
) -> Publication | None:
    return _stored(job) if goes_at_once(queue, pipeline, unique) else None


def _schedule_job(
    queue: Any, /, job: Any, datetime: Any, pipeline: Any = None, unique: Any = False
) -> Publication | None:
    # One that has run before is being retried or repeated.
    if job.started_at or not (pipeline is None or unique):
        return None
    return _stored(job, delayed=True)


def _enqueue_many(
    queue: Any, /, job_datas: Any, pipeline: Any = None, *_: Any, **__: Any
) -> Publication | None:
    listed = type(job_datas) in (list, tuple)
    if not goes_at_once(queue, pipeline) or (listed and not job_datas):
        return None
    parts = [described(data.func, data.args, data.kwargs) for data in job_datas] if listed else []
    return Batch(LIBRARY, parts, "enqueue_many")


def _noting_id(original: Function) -> Function:
    def enqueue(queue: Any, /, job: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(whole := in_progress(), Batch) and (part := attempted(_stored, job)):
            whole.add(part)
        return original(queue, job, *args, **kwargs)

    return enqueue


def _piping(original: Function, skipped: int, *, delayed: bool) -> Function:
    """`skipped` is how many parameters come between the job and the pipeline."""

    def enqueue(queue: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = original(queue, *args, **kwargs)
        with suppress(Exception):
            pipeline = args[skipped + 1] if len(args) > skipped + 1 else kwargs.get("pipeline")
            inline = not delayed and not queue._is_async
            if pipeline is not None and not inline and not kwargs.get("unique"):
                jobs = result if type(result) is list else [result]
                new = [_stored(job, delayed=delayed) for job in jobs if not job.started_at]
                for publication, job in zip(new, jobs, strict=True):
                    publication.result = job
                _waiting.setdefault(pipeline, []).extend(new)
                stream.postponed()
        return result

    return enqueue


def _executing(original: Function) -> Function:
    def execute(pipeline: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not (jobs := _waiting.pop(pipeline, None) if _waiting else None):
            return original(pipeline, *args, **kwargs)
        with announcing(jobs[0] if len(jobs) == 1 else Batch(LIBRARY, jobs)):
            return original(pipeline, *args, **kwargs)

    return execute


def _discarding(original: Function) -> Function:
    def reset(pipeline: Any) -> Any:
        if _waiting:
            _waiting.pop(pipeline, None)
        return original(pipeline)

    return reset


def _performing(original: Function) -> Function:
    def perform(job: Any) -> Any:
        # RQ counts only the retries that a job asks for by returning Retry.
        attempt = (getattr(job, "number_of_retries", None) or 0) + 1
        with running(attempted(_stored, job), attempt):
            return original(job)

    return perform
