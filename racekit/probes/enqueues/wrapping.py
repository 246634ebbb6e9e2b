"""Wraps a library's enqueue calls, so that each outermost one is a single publication."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar, Token
from typing import Any
from weakref import WeakSet

from racekit.probes import stream
from racekit.probes.enqueues import call_registry, messages
from racekit.probes.enqueues.call_registry import Describe, EnqueueMethod
from racekit.probes.patches import Function, Patches, replace_everywhere
from racekit.probes.publications import JobBatch, Publication, in_progress, publishing, running_job
from racekit.probes.units import Unit

IdOf = Callable[[Any], object]
"""From what an enqueue returned: the job's id, or None if the queue declined the job."""

enqueue_wrappers: WeakSet[Function] = WeakSet()
"""Every function that `observed` has made."""

# While a project's named function calls a library: the whole publication, and that library's part.
_part: ContextVar[tuple[Publication | None, Publication | None]] = ContextVar(
    "racekit_part", default=(None, None)
)


def observe(
    patches: Patches, owner: type, name: str, describe: Describe, id_of: IdOf | None = None
) -> None:
    """Observe a method, and mocks of it. `describe` takes the method's own arguments."""
    patches.wrap(owner, name, lambda original: observed(original, describe, id_of))
    call_registry.declare(patches, owner, {name: EnqueueMethod(describe)})


def observe_function(
    patches: Patches, function: Function, describe: Describe, id_of: IdOf | None = None
) -> None:
    """Observe a module's function, and mocks of it, also where it has been imported by name."""
    wrapper = functools.wraps(function)(observed(function, describe, id_of))
    call_registry.declare_function(patches, function, EnqueueMethod(describe))
    call_registry.declare_function(patches, wrapper, EnqueueMethod(describe))
    replace_everywhere(patches, function, wrapper)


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


def observe_transaction(
    patches: Patches,
    owner: type,
    transaction: messages.BrokerTransaction,
    begin: str,
    commit: str,
    abort: str,
) -> None:
    """Observe the methods of a transaction on the broker."""
    patches.around(owner, begin, transaction.beginning)
    patches.wrap(owner, commit, lambda original: observed(original, transaction.released))
    patches.around(owner, commit, transaction.ending)
    patches.around(owner, abort, transaction.ending)


def observed(original: Function, describe: Describe, id_of: IdOf | None = None) -> Function:
    """`original`, with each call announced as the publication that `describe` makes of it."""
    name = getattr(original, "__qualname__", "an enqueue function")

    def not_understood(result: Any) -> Any:
        # Only reached if the library accepted the arguments. Otherwise nothing was published.
        if in_progress() is None:
            stream.blind_spot(f"a call of {name} whose arguments were not understood")
        return result

    def enqueue(*args: Any, **kwargs: Any) -> Any:
        try:
            publication = describe(*args, **kwargs)
        except Exception:
            pass
        else:
            with announcing(publication):
                if publication and publication.suppressed:
                    return _stand_in()
                return returned(publication, original(*args, **kwargs), id_of)
        return not_understood(original(*args, **kwargs))

    async def enqueue_async(*args: Any, **kwargs: Any) -> Any:
        try:
            publication = describe(*args, **kwargs)
        except Exception:
            pass
        else:
            with announcing(publication):
                if publication and publication.suppressed:
                    return _stand_in()
                return returned(publication, await original(*args, **kwargs), id_of)
        return not_understood(await original(*args, **kwargs))

    wrapper = enqueue_async if inspect.iscoroutinefunction(original) else enqueue
    enqueue_wrappers.add(wrapper)
    return wrapper


def _stand_in() -> Any:
    """The result of an enqueue that a listener suppressed."""
    from unittest.mock import MagicMock
    from uuid import uuid4

    class Result(MagicMock):
        def __await__(self) -> Iterator[None]:
            # An async client may return a future of the broker's answer.
            yield from ()

    job_id = str(uuid4())
    return Result(id=job_id, task_id=job_id, message_id=job_id)


def returned(publication: Publication | None, result: Any, id_of: IdOf | None = None) -> Any:
    """Note the result of an enqueue on its publication, and pass it on."""
    if publication is None:
        return result
    publication.result = result
    if id_of is None:
        return result
    try:
        if type(result) is list and isinstance(publication, JobBatch):
            for part, single in zip(publication.parts, result, strict=True):
                returned(part, single, id_of)
        elif (job_id := id_of(result)) is not None:
            publication.job_id = str(job_id)
        else:
            publication.withheld = True
    except Exception:
        # A mock below the probe may return anything. The enqueue was still seen, without its id.
        if not publication.mocked:
            stream.blind_spot(f"the id that {publication.library} gave to {publication.job}")
    return result


def announcing(publication: Publication | None) -> AbstractContextManager[object]:
    """Like `publishing`, but a library's calls to itself only add to what is known."""
    if publication is None:
        return nullcontext()
    outer = _innermost()
    if route := publication.route:
        is_own = messages.goes_out_by_itself(publication, route, outer)
        return publishing(publication) if is_own else nullcontext()
    if outer and outer.category == "job" == publication.category:
        return _InnerEnqueue(outer, publication)
    return publishing(publication)


class _InnerEnqueue:
    """An enqueue call inside another one.

    It is usually the same job one layer down, as when `apply_async` calls `send_task`. A call into
    another library, as from a project's own enqueue function, adds a part to the publication.
    """

    __slots__ = ("_inner", "_outer", "_token")

    def __init__(self, outer: Publication, inner: Publication) -> None:
        self._outer, self._inner = outer, inner
        self._token: Token[Any] | None = None

    def __enter__(self) -> None:
        outer, inner = self._outer, self._inner
        if outer.library != inner.library and not outer.forwards and (whole := in_progress()):
            whole.parts.append(inner)
            self._token = _part.set((whole, inner))
            for listener in stream.listeners:
                listener.before_part(whole, inner)

    def __exit__(self, *_: object) -> None:
        if self._token:
            _part.reset(self._token)
        _merge(self._outer, self._inner)


@contextmanager
def or_blind_spot(what: str) -> Iterator[None]:
    """For a probe's own work: an exception is reported as a blind spot, and goes no further."""
    try:
        yield
    except Exception as error:
        stream.blind_spot(f"{what} ({type(error).__name__})")


@contextmanager
def running(job: Publication | None, attempt: int = 1) -> Iterator[Unit | None]:
    """Report the block as a run of `job`, unless that is None."""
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


def describe_run(describe: Describe, /, *args: Any) -> Publication | None:
    """For a job about to run, which must run even if it cannot be described."""
    with or_blind_spot("a run of a job that could not be described"):
        return describe(*args)
    return None


def _innermost() -> Publication | None:
    outermost, (whole, part) = in_progress(), _part.get()
    return part if whole is outermost else outermost


def _merge(outer: Publication, inner: Publication) -> None:
    """Copy to the outer publication what only the inner call could know."""
    if inner.mocked:
        outer.mocked = True
        outer.would_use = outer.would_use or inner.would_use
    elif inner.stored_by:
        outer.stored_by = outer.stored_by or inner.stored_by
        outer.stand_in = outer.stand_in or inner.stand_in
    if isinstance(inner, JobBatch):
        return
    if not isinstance(outer, JobBatch):
        outer.job_id = outer.job_id or inner.job_id
    elif inner.library == outer.library:
        outer.add(inner)
