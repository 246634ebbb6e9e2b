"""A job's real body, with its arguments as a worker would get them."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import json
import pickle
import pkgutil
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import Any
from uuid import uuid4

from racekit.probes.publications import Publication
from racekit.prove.databases import CannotProve

_PICKLING = ("RQ", "Huey", "arq")


def body_of(publication: Publication) -> Callable[[], Callable[[], object]]:
    """Serialises now. Each call of the result gives the job with a fresh copy of its arguments."""
    job = next(iter(publication.parts), publication)
    function, context = _function(job), _context(job)
    try:
        dumps, loads = _codec(job)
        sent = dumps([list(job.args), dict(job.kwargs)])
    except Exception as error:
        raise CannotProve(f"the job's arguments cannot be sent to a broker: {error}") from None

    def fresh() -> Callable[[], object]:
        args, kwargs = loads(sent)
        return partial(function, *context, *args, **kwargs)

    with suppress(ValueError):
        try:
            inspect.signature(job.function or function).bind(*context, *job.args, **job.kwargs)
        except TypeError as error:
            raise CannotProve(f"the job needs more than its message gives: {error}") from None
    return fresh


def _function(job: Publication) -> Callable[..., Any]:
    if job.library == "Celery" and job.function:
        # Calling the task itself sets up the request that a bound task expects.
        return job.task  # type: ignore[return-value]
    function = job.function
    if function is None:
        with suppress(Exception):
            # Only from a module that the tests have loaded themselves.
            if job.job.rpartition(".")[0] in sys.modules:
                function = pkgutil.resolve_name(job.job)
    if not callable(function):
        raise CannotProve(f"the body of {job.job} is not in this process")
    # Dramatiq wraps an async actor for an event loop that only its workers have.
    inner = getattr(function, "__wrapped__", None)
    return inner if inspect.iscoroutinefunction(inner) else function


def _context(job: Publication) -> list[object]:
    """What a django.tasks worker passes first to a task with `takes_context`."""
    if job.library != "django.tasks" or not getattr(job.task, "takes_context", False):
        return []
    result = SimpleNamespace(
        id=str(uuid4()), task=job.task, args=list(job.args), kwargs=dict(job.kwargs), attempts=1
    )
    return [SimpleNamespace(task_result=result, attempt=1)]


def _codec(job: Publication) -> tuple[Callable[[Any], Any], Callable[[Any], Any]]:
    if job.library in _PICKLING or getattr(job.task, "serializer", None) == "pickle":
        return pickle.dumps, pickle.loads
    codec = sys.modules.get("kombu.utils.json", json) if job.library == "Celery" else json
    return codec.dumps, codec.loads


def run_to_end(function: Callable[[], object]) -> object:
    result = function()
    if not inspect.isawaitable(result):
        return result

    async def wait() -> object:
        return await result

    # On a thread of its own, since the caller may be inside an event loop.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(contextvars.copy_context().run, asyncio.run, wait()).result()
