"""One switch that holds every enqueue of a queue client until the commit."""

from __future__ import annotations

import copy
import functools
import sys
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar

from racekit.fixes import deferral, tracking
from racekit.fixes.queue.outbox import publishes_when_called

Client = TypeVar("Client")
Describe = Callable[..., tuple[list[str], Callable[[], object], Callable[[], object]]]
"""From the real method and a call's arguments: the jobs' names, the call, and its early result."""

_at_once: ContextVar[bool] = ContextVar("racekit_enqueue_now", default=False)


@contextmanager
def enqueue_now() -> Iterator[None]:
    """Enqueues in this block are not deferred."""
    token = _at_once.set(True)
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
    for module, name, methods in _CLIENTS:
        if isinstance(client, getattr(sys.modules.get(module), name, ())):
            for method, describe in methods.items():
                setattr(client, method, _deferring(_method(client, method), describe, exempt))
            if module == "celery":
                _defer_eager_tasks(client, exempt)
            return client
    if not publishes_when_called(client):
        raise TypeError(
            "defer_enqueues needs a Celery app, an RQ queue, a Dramatiq broker, a Huey or a "
            f"function, not {client!r:.60}"
        )
    return functools.wraps(client)(_deferring(client, _function, exempt))  # type: ignore[return-value]


def _defer_eager_tasks(app: Any, exempt: set[str]) -> None:
    """Eager mode skips `send_task`, and tests should see the order that production has."""
    base = app.Task

    def apply_async(task: Any, *args: Any, **kwargs: Any) -> object:
        real = super(base, task).apply_async
        if not app.conf.task_always_eager:
            return real(*args, **kwargs)

        def run(name: str, *args: Any, **kwargs: Any) -> object:
            # The job's own enqueues wait for the job's own commit.
            token = _at_once.set(False)
            try:
                return real(*args, **kwargs)
            finally:
                _at_once.reset(token)

        run.client = app  # type: ignore[attr-defined]
        return _deferring(run, _celery, exempt)(task.name, *args, **kwargs)

    base.apply_async = apply_async


def _method(client: Any, name: str) -> Any:
    def call(*args: Any, **kwargs: Any) -> Any:
        # Looked up each time, so that whoever patches the class later is still called.
        return getattr(type(client), name)(client, *args, **kwargs)

    call.client = client  # type: ignore[attr-defined]
    return call


def _deferring(real: Any, describe: Describe, exempt: set[str]) -> Callable[..., object]:
    def enqueue(*args: Any, **kwargs: Any) -> object:
        # With a Redis pipeline, the caller decides when the job becomes visible.
        if _at_once.get() or kwargs.get("pipeline") is not None or not deferral.waits_for(None):
            with enqueue_now():
                return real(*args, **kwargs)
        names, publish, early_result = describe(real, *args, **kwargs)
        publish = enqueue_now()(publish)
        if exempt.issuperset(names):
            return publish()
        deferral.defer(publish)
        return early_result()

    return enqueue


def _frozen(value: Any) -> Any:
    """The job gets its arguments as they are now, not as they are at the commit."""
    with suppress(Exception):
        return copy.deepcopy(value)
    return value


def _celery(
    real: Any, name: str, args: Any = None, kwargs: Any = None, *more: Any, **how: Any
) -> Any:
    how["task_id"] = how.get("task_id") or str(uuid.uuid4())
    # A group lends its producer only for the length of the call.
    how["producer"] = None
    call = functools.partial(real, name, _frozen(args), _frozen(kwargs), *more, **how)
    return [name], call, lambda: (how.get("result_cls") or real.client.AsyncResult)(how["task_id"])


def _rq(real: Any, job: Any, *args: Any, **kwargs: Any) -> Any:
    # Reading it serialises the arguments.
    _ = job.data
    return [job.func_name], functools.partial(real, job, *args, **kwargs), lambda: job


def _rq_many(real: Any, job_datas: Any, *args: Any, **kwargs: Any) -> Any:
    jobs = list(job_datas)
    names = [
        j.func if isinstance(j.func, str) else f"{j.func.__module__}.{j.func.__name__}"
        for j in jobs
    ]
    return names, functools.partial(real, jobs, *args, **kwargs), list


def _dramatiq(real: Any, message: Any, **kwargs: Any) -> Any:
    return (
        [message.actor_name],
        functools.partial(real, _frozen(message), **kwargs),
        lambda: message,
    )


def _huey(real: Any, task: Any) -> Any:
    def handle() -> object:
        return sys.modules["huey.api"].Result(real.client, task) if hasattr(task, "id") else None

    if hasattr(task, "args"):
        task.args, task.kwargs = _frozen(task.args), _frozen(task.kwargs)
    return [getattr(task, "name", "")], functools.partial(real, task), handle


def _function(real: Any, job: Any, /, *args: Any, **kwargs: Any) -> Any:
    name = job if isinstance(job, str) else getattr(job, "__name__", "")
    return [name], functools.partial(real, job, *args, **kwargs), lambda: None


_CLIENTS: tuple[tuple[str, str, dict[str, Describe]], ...] = (
    ("celery", "Celery", {"send_task": _celery}),
    ("rq", "Queue", {"enqueue_job": _rq, "schedule_job": _rq, "enqueue_many": _rq_many}),
    ("dramatiq", "Broker", {"enqueue": _dramatiq}),
    ("huey.api", "Huey", {"enqueue": _huey}),
)
