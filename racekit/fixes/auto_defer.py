"""One switch that holds every enqueue of a queue client until the commit."""

from __future__ import annotations

import copy
import functools
import sys
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

from racekit.fixes import deferral, tracking
from racekit.fixes.publishers import publishes_when_called
from racekit.probes.job_names import names_job
from racekit.probes.queues import deferring

Client = TypeVar("Client")

_at_once: ContextVar[bool] = ContextVar("racekit_enqueue_now", default=False)


class _Enqueue(NamedTuple):
    names: list[str]
    publish: Callable[[], object]
    early_result: object = None
    is_retry: bool = False
    """The worker has dropped the old message, and the failure usually brings a rollback."""


Describe = Callable[..., _Enqueue]
"""Takes the client, its real method, and a call's arguments."""


class _Library(NamedTuple):
    module: str
    client_class: str
    enqueues: dict[str, Describe]
    runs_inline: str | None = None
    """The method that runs a job, whose own enqueues wait for its own commit."""
    retries: str | None = None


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
    for library in _LIBRARIES:
        if isinstance(client, getattr(sys.modules.get(library.module), library.client_class, ())):
            _defer_client(client, library, exempt)
            return client
    if not publishes_when_called(client):
        raise TypeError(
            "defer_enqueues needs a Celery app, an RQ queue, a Dramatiq broker, a Huey or a "
            f"function, not {client!r:.60}"
        )
    return functools.wraps(client)(_deferring(client, client, _function, exempt))  # type: ignore[return-value]


def _defer_client(client: Any, library: _Library, exempt: set[str]) -> None:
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

        return _deferring(app, run, _celery, exempt)(task.name, *args, **kwargs)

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


def _frozen(value: Any) -> Any:
    """The job gets its arguments as they are now, not as they are at the commit."""
    with suppress(Exception):
        return copy.deepcopy(value)
    return value


def _celery(
    app: Any, real: Any, /, name: str, args: Any = None, kwargs: Any = None, *more: Any, **how: Any
) -> _Enqueue:
    if serializer := how.get("serializer"):
        # After the commit, an argument that cannot be sent would leave the write with no job.
        sys.modules["kombu.serialization"].dumps((args, kwargs), serializer)
    how["task_id"] = how.get("task_id") or str(uuid.uuid4())
    # A group lends its producer only for the length of the call.
    how["producer"] = None
    return _Enqueue(
        [name],
        functools.partial(real, name, _frozen(args), _frozen(kwargs), *more, **how),
        (how.get("result_cls") or app.AsyncResult)(how["task_id"]),
        is_retry=bool(how.get("retries") or how.get("replaced_task_nesting")),
    )


def _rq(queue: Any, real: Any, /, job: Any, *args: Any, **kwargs: Any) -> _Enqueue:
    # Reading it serialises the arguments.
    _ = job.data
    return _Enqueue([job.func_name], functools.partial(real, job, *args, **kwargs), job)


def _rq_many(queue: Any, real: Any, /, job_datas: Any, *args: Any, **kwargs: Any) -> _Enqueue:
    jobs = [job._replace(args=_frozen(job.args), kwargs=_frozen(job.kwargs)) for job in job_datas]
    names = [
        job.func if isinstance(job.func, str) else f"{job.func.__module__}.{job.func.__name__}"
        for job in jobs
    ]
    return _Enqueue(names, functools.partial(real, jobs, *args, **kwargs), [])


def _dramatiq(broker: Any, real: Any, /, message: Any, **kwargs: Any) -> _Enqueue:
    publish = functools.partial(real, _frozen(message), **kwargs)
    return _Enqueue([message.actor_name], publish, message, bool(message.options.get("retries")))


def _huey(huey: Any, real: Any, /, task: Any) -> _Enqueue:
    api, publish = sys.modules["huey.api"], functools.partial(real, task)
    if not isinstance(task, api.Task):
        return _Enqueue([""], publish)
    task.args, task.kwargs = _frozen(task.args), _frozen(task.kwargs)
    results, step = [], task
    while step is not None and huey.results:
        results.append(api.Result(huey, step))
        step = step.on_complete
    handle = api.ResultGroup(results) if len(results) > 1 else next(iter(results), None)
    return _Enqueue([f"{task.__module__}.{task.name}"], publish, handle)


def _function(function: Any, real: Any, /, *args: Any, **kwargs: Any) -> _Enqueue:
    job = next(iter((*args, *kwargs.values())), "")
    name = job if isinstance(job, str) else getattr(job, "__name__", "")
    return _Enqueue([name], functools.partial(real, *args, **kwargs))


_RQ_ENQUEUES: dict[str, Describe] = {
    "enqueue_job": _rq,
    "schedule_job": _rq,
    "enqueue_many": _rq_many,
}
_LIBRARIES = (
    _Library("celery", "Celery", {"send_task": _celery}),
    _Library("rq", "Queue", _RQ_ENQUEUES, runs_inline="run_job"),
    _Library("dramatiq", "Broker", {"enqueue": _dramatiq}),
    _Library(
        "huey.api", "Huey", {"enqueue": _huey}, runs_inline="execute", retries="_requeue_task"
    ),
)
