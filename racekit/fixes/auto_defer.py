"""One switch that holds every enqueue of a queue client until the commit."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from racekit.fixes import deferral, tracking
from racekit.fixes.deferrable import LIBRARIES, Describe, Library, celery_call, function_call
from racekit.fixes.publishers import publishes_when_called
from racekit.probes.job_names import names_job
from racekit.probes.queues import deferring

Client = TypeVar("Client")

_at_once: ContextVar[bool] = ContextVar("racekit_enqueue_now", default=False)


def enqueue_now() -> AbstractContextManager[None]:
    """Enqueues in this block are not deferred."""
    return _enqueueing(at_once=True)


@contextmanager
def _enqueueing(*, at_once: bool) -> Iterator[None]:
    token = _at_once.set(at_once)
    try:
        yield
    finally:
        _at_once.reset(token)


def defer_enqueues(client: Client, *, immediate: Collection[str] = ()) -> Client:
    """Switch deferral on for a Celery app, an RQ queue, a Dramatiq broker or a Huey.

    For a function whose first argument names the job, use the function that is returned. Jobs
    whose names are in `immediate` are never deferred. This also calls `racekit.install()`.
    """
    tracking.install()
    exempt = {immediate} if isinstance(immediate, str) else set(immediate)
    if not all(isinstance(name, str) for name in exempt):
        raise TypeError('immediate needs the jobs\' names, as in immediate=["shop.send_alert"]')
    for library in LIBRARIES:
        if isinstance(client, getattr(sys.modules.get(library.module), library.client_class, ())):
            _defer_client(client, library, exempt)
            return client
    if not publishes_when_called(client):
        raise TypeError(
            "defer_enqueues needs a Celery app, an RQ queue, a Dramatiq broker, a Huey or a "
            f"function, not {client!r:.60}"
        )
    return functools.wraps(client)(_deferring(client, client, function_call, exempt))  # type: ignore[return-value]


def _defer_client(client: Any, library: Library, exempt: set[str]) -> None:
    for name, describe in library.enqueues.items():
        setattr(client, name, _deferring(client, _method(client, name), describe, exempt))
    for method, at_once in (library.runs_inline, False), (library.retries, True):
        if method:
            setattr(client, method, _enqueueing(at_once=at_once)(_method(client, method)))
    if library.module == "celery":
        _defer_eager_tasks(client, exempt)

    def holds(job: str) -> bool:
        at_once = _at_once.get() or _is_among(job, exempt)
        return not at_once and deferral.coming_commit(None) is not None

    deferring.declare(client, holds)


def _defer_eager_tasks(app: Any, exempt: set[str]) -> None:
    """Eager mode skips `send_task`, and tests should see the order that production has."""
    base = app.Task
    own = vars(base).get("apply_async")

    def apply_async(task: Any, *args: Any, **kwargs: Any) -> object:
        real = functools.partial(own, task) if own else super(base, task).apply_async
        if not app.conf.task_always_eager:
            return real(*args, **kwargs)

        @_enqueueing(at_once=False)
        def run(name: str, *args: Any, **kwargs: Any) -> object:
            return real(*args, **kwargs)

        return _deferring(app, run, celery_call, exempt)(task.name, *args, **kwargs)

    base.apply_async = apply_async


def _method(client: Any, name: str) -> Callable[..., object]:
    def call(*args: Any, **kwargs: Any) -> object:
        # Looked up each time, so that whoever patches the class later is still called.
        # By `__class__`, which sees through a proxy such as Celery's `current_app`.
        return getattr(client.__class__, name)(client, *args, **kwargs)

    return call


def _deferring(
    client: object, real: Any, describe: Describe, exempt: set[str]
) -> Callable[..., object]:
    def enqueue(*args: Any, **kwargs: Any) -> object:
        # With a Redis pipeline, the caller decides when the job becomes visible.
        at_once = _at_once.get() or kwargs.get("pipeline") is not None
        if at_once or (commit := deferral.coming_commit(None)) is None:
            return real(*args, **kwargs)
        call = describe(client, real, *args, **kwargs)
        # One deferring client may call another, as Huey calls itself for a group.
        publish = _enqueueing(at_once=True)(call.publish)
        if call.is_retry or all(_is_among(name, exempt) for name in call.names):
            return publish()
        commit.hold(publish)
        return call.early_result

    return enqueue


def _is_among(job: str, names: set[str]) -> bool:
    return any(names_job(name, job) for name in names)
