"""Describes RQ's jobs, and the calls above its probe, which a test may mock."""

from __future__ import annotations

import inspect
from types import CodeType, FunctionType
from typing import Any

from rq.decorators import job as job_decorator
from rq.queue import Queue

from racekit.libraries.rq import NAME
from racekit.probes.enqueues import call_registry
from racekit.probes.enqueues.call_registry import EnqueueMethod, Unbuilt
from racekit.probes.enqueues.replacements import name_and_body
from racekit.probes.patches import Patches
from racekit.probes.publications import Publication

_DELAY_OPTIONS = frozenset({"depends_on", "job_id", "at_front"})
_OPTIONS = _DELAY_OPTIONS | {
    *("job_timeout", "description", "result_ttl", "ttl", "failure_ttl", "meta", "retry", "repeat"),
    *("on_success", "on_failure", "on_stopped", "rate_limit", "webhooks", "pipeline", "unique"),
}


def attach(patches: Patches) -> None:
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
    if not args:
        kwargs.pop("datetime", None)
        kwargs.pop("time_delta", None)
    job = args[1:] or (kwargs.pop("f" if "f" in kwargs else "func"),)
    if publication := enqueue(queue, *job, **kwargs):
        publication.delayed = True
    return publication


def _delay(delay: Any) -> EnqueueMethod:
    closure = inspect.getclosurevars(delay).nonlocals
    decorator = closure["self"]
    queue = Unbuilt(decorator.queue_class) if isinstance(decorator.queue, str) else decorator.queue

    def describe(*args: Any, **kwargs: Any) -> Publication | None:
        own = {name: value for name, value in kwargs.items() if name not in _DELAY_OPTIONS}
        return enqueue_call(queue, closure["f"], args, own)

    return EnqueueMethod(describe, lambda *_, **__: would_defer(queue))
