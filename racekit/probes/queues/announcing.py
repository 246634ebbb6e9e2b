"""Wraps a library's enqueue calls, so that each outermost one is a single publication."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from racekit.probes import stream
from racekit.probes.patches import Function, Patches
from racekit.probes.publications import Publication, in_progress, publishing, running_job
from racekit.probes.queues import meanings
from racekit.probes.queues.batches import Batch
from racekit.probes.queues.meanings import Describe, Enqueue
from racekit.probes.units import Unit

IdOf = Callable[[Any], object]
"""From what an enqueue returned: the job's id, or None if the queue declined the job."""

# A library's enqueue below a function that the project named, with that function's publication.
_part: ContextVar[tuple[Publication | None, Publication | None]] = ContextVar(
    "racekit_part", default=(None, None)
)


def observe(
    patches: Patches, owner: type, name: str, describe: Describe, id_of: IdOf | None = None
) -> None:
    """Observe a method, and mocks of it. `describe` takes the method's own arguments."""
    patches.wrap(owner, name, lambda original: observed(original, describe, id_of))
    meanings.declare(patches, owner, {name: Enqueue(describe)})


def observe_subclasses(
    patches: Patches, base: Any, names: Iterable[str], describe: Describe, id_of: IdOf | None = None
) -> None:
    """For brokers and backends: each has methods of its own, and may be defined at any time."""

    def watch(kind: Any) -> None:
        unwatched = [each for each in kind.__mro__ if each is kind or base not in each.__mro__]
        for name in names:
            if any(name in vars(each) for each in unwatched):
                observe(patches, kind, name, describe, id_of)
        for subclass in kind.__subclasses__():
            watch(subclass)

    def subclassed(kind: Any, /, **options: Any) -> None:
        super(base, kind).__init_subclass__(**options)
        watch(kind)

    watch(base)
    patches.set(base, "__init_subclass__", classmethod(subclassed))


def observed(original: Function, describe: Describe, id_of: IdOf | None = None) -> Function:
    call = getattr(original, "__qualname__", "an enqueue function")

    def enqueue(*args: Any, **kwargs: Any) -> Any:
        with _describing(describe, args, kwargs, call) as publication:
            if publication and publication.suppressed:
                return _stand_in()
            return returned(publication, original(*args, **kwargs), id_of)

    async def enqueue_async(*args: Any, **kwargs: Any) -> Any:
        with _describing(describe, args, kwargs, call) as publication:
            if publication and publication.suppressed:
                return _stand_in()
            return returned(publication, await original(*args, **kwargs), id_of)

    return enqueue_async if inspect.iscoroutinefunction(original) else enqueue


def _stand_in() -> Any:
    from unittest.mock import MagicMock
    from uuid import uuid4

    job_id = str(uuid4())
    return MagicMock(id=job_id, task_id=job_id, message_id=job_id)


def returned(publication: Publication | None, result: Any, id_of: IdOf | None = None) -> Any:
    if publication:
        publication.result = result
        with suppress(Exception):
            if isinstance(publication, Batch) and id_of and type(result) is list:
                for part, single in zip(publication.parts, result, strict=True):
                    returned(part, single, id_of)
            elif id_of and (job_id := id_of(result)) is not None:
                publication.job_id = str(job_id)
            elif id_of:
                publication.withheld = True
    return result


@contextmanager
def announcing(publication: Publication | None) -> Iterator[None]:
    """Like `publishing`, but a library's calls to itself only add to what is known."""
    outer = _innermost()
    if publication is None:
        yield
    elif outer and _is_part_of(outer, publication):
        token = _part.set((in_progress(), publication))
        try:
            with publishing(publication):
                yield
        finally:
            _part.reset(token)
            _merge(outer, publication)
    elif outer and outer.category == "job" == publication.category:
        try:
            yield
        finally:
            _merge(outer, publication)
    else:
        with publishing(publication):
            yield


@contextmanager
def running(job: Publication | None, attempt: int = 1) -> Iterator[Unit | None]:
    if job is None:
        yield None
        return
    note_sent(job)
    with running_job(job, attempt) as unit:
        yield unit


def note_sent(job: Publication) -> None:
    """Add what is known of this job to the enqueue in progress, if there is one."""
    if outer := _innermost():
        _merge(outer, job)


def attempted(describe: Describe, /, *args: Any) -> Publication | None:
    """For a job about to run, which must run even if it cannot be described."""
    with suppress(Exception):
        return describe(*args)
    return None


@contextmanager
def _describing(
    describe: Describe, args: tuple[Any, ...], kwargs: dict[str, Any], call: str
) -> Iterator[Publication | None]:
    publication, understood = None, False
    with suppress(Exception):
        publication, understood = describe(*args, **kwargs), True
    with announcing(publication):
        yield publication
    # Only reached if the library accepted the arguments.
    if not understood and in_progress() is None:
        stream.blind_spot(f"a call of {call} whose arguments were not understood")


def _innermost() -> Publication | None:
    outermost, (whole, part) = in_progress(), _part.get()
    return part if whole is outermost else outermost


def _is_part_of(outer: Publication, inner: Publication) -> bool:
    """django.tasks hands the same job to its backend's library. Other callers add a job."""
    both_jobs = outer.category == "job" == inner.category
    return both_jobs and outer.library not in (inner.library, "django.tasks")


def _merge(outer: Publication, inner: Publication) -> None:
    if inner.mocked:
        outer.mocked = True
        outer.would_use = outer.would_use or inner.would_use
    elif inner.stored_by:
        outer.stored_by = outer.stored_by or inner.stored_by
        outer.stand_in = outer.stand_in or inner.stand_in
    if isinstance(inner, Batch):
        return
    if not isinstance(outer, Batch):
        outer.job_id = outer.job_id or inner.job_id
    elif inner.library == outer.library:
        outer.add(inner)
