"""A job's real body, with its arguments as a worker would get them."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import pkgutil
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

from racekit.libraries import library_named
from racekit.probes.publications import Publication
from racekit.prove.databases import CannotProve


def body_of(publication: Publication) -> Callable[[], Callable[[], object]]:
    """Serialises now. Each call of the result gives the job with a fresh copy of its arguments."""
    job = next(iter(publication.parts), publication)
    library = library_named(job.library)
    function = _function(job, library.body(job))
    context, codec = library.context(job), library.codec(job)
    try:
        sent = codec.dumps([list(job.args), dict(job.kwargs)])
    except Exception as error:
        raise CannotProve(f"the job's arguments cannot be sent to a broker: {error}") from None

    def fresh() -> Callable[[], object]:
        args, kwargs = codec.loads(sent)
        return partial(function, *context, *args, **kwargs)

    with suppress(ValueError):
        try:
            inspect.signature(job.function or function).bind(*context, *job.args, **job.kwargs)
        except TypeError as error:
            raise CannotProve(f"the job needs more than its message gives: {error}") from None
    return fresh


def _function(job: Publication, function: Callable[..., Any] | None) -> Callable[..., Any]:
    if function is None:
        with suppress(Exception):
            # Only from a module that the tests have loaded themselves.
            if job.job.rpartition(".")[0] in sys.modules:
                function = pkgutil.resolve_name(job.job)
    if not callable(function):
        raise CannotProve(f"the body of {job.job} is not in this process")
    # A library may wrap an async job for an event loop that only its workers have.
    inner = getattr(function, "__wrapped__", None)
    return inner if inspect.iscoroutinefunction(inner) else function


def run_to_end(function: Callable[[], object]) -> object:
    result = function()
    if not inspect.isawaitable(result):
        return result

    async def wait() -> object:
        return await result

    # On a thread of its own, since the caller may be inside an event loop.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(contextvars.copy_context().run, asyncio.run, wait()).result()
