"""RQ. A job put on the caller's own pipeline is published when that pipeline is executed."""

from __future__ import annotations

import inspect
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from redis.client import Pipeline
from rq.queue import Queue
from rq.registry import BaseRegistry

from racekit.probes import stream
from racekit.probes.patches import Function, Patches
from racekit.probes.publications import Publication
from racekit.probes.queues import rq_calls, rq_runs
from racekit.probes.queues.announcing import announcing, note_sent, observe, observed
from racekit.probes.queues.batches import Batch
from racekit.probes.queues.rq_calls import LIBRARY, described, goes_at_once, stored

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
    rq_calls.attach(patches)
    rq_runs.attach(patches)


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
    return Batch(LIBRARY, parts, "enqueue_many")


def _noting_jobs(original: Function) -> Function:
    signature = inspect.signature(original)

    def enqueue(queue: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = original(queue, *args, **kwargs)
        with suppress(Exception):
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
        with announcing(jobs[0] if len(jobs) == 1 else Batch(LIBRARY, jobs)):
            return original(pipeline, *args, **kwargs)

    return execute


def _discarding(original: Function) -> Function:
    def reset(pipeline: Any) -> Any:
        if _waiting:
            _waiting.pop(pipeline, None)
        return original(pipeline)

    return reset
