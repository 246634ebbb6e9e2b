"""How each library's enqueue is put off: what to call later, and what to return now."""

from __future__ import annotations

import copy
import functools
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple


class Enqueue(NamedTuple):
    names: list[str]
    publish: Callable[[], object]
    early_result: object = None
    is_retry: bool = False
    """The worker has dropped the old message, and the failure usually brings a rollback."""


Describe = Callable[..., Enqueue]
"""Takes the client, its real method, and a call's arguments."""


class Library(NamedTuple):
    module: str
    client_class: str
    enqueues: dict[str, Describe]
    runs_inline: str | None = None
    """The method that runs a job, whose own enqueues wait for its own commit."""
    retries: str | None = None


def _frozen(value: Any) -> Any:
    """The job gets its arguments as they are now, not as they are at the commit."""
    with suppress(Exception):
        return copy.deepcopy(value)
    return value


def celery_call(
    app: Any, real: Any, /, name: str, args: Any = None, kwargs: Any = None, *more: Any, **how: Any
) -> Enqueue:
    if serializer := how.get("serializer"):
        # After the commit, an argument that cannot be sent would leave the write with no job.
        sys.modules["kombu.serialization"].dumps((args, kwargs), serializer)
    how["task_id"] = how.get("task_id") or str(uuid.uuid4())
    # A group lends its producer only for the length of the call.
    how["producer"] = None
    return Enqueue(
        [name],
        functools.partial(real, name, _frozen(args), _frozen(kwargs), *more, **how),
        (how.get("result_cls") or app.AsyncResult)(how["task_id"]),
        is_retry=bool(how.get("retries") or how.get("replaced_task_nesting")),
    )


def _rq(queue: Any, real: Any, /, job: Any, *args: Any, **kwargs: Any) -> Enqueue:
    # Reading it serialises the arguments.
    _ = job.data
    return Enqueue([job.func_name], functools.partial(real, job, *args, **kwargs), job)


def _rq_many(queue: Any, real: Any, /, job_datas: Any, *args: Any, **kwargs: Any) -> Enqueue:
    jobs = [job._replace(args=_frozen(job.args), kwargs=_frozen(job.kwargs)) for job in job_datas]
    names = [
        job.func if isinstance(job.func, str) else f"{job.func.__module__}.{job.func.__name__}"
        for job in jobs
    ]
    return Enqueue(names, functools.partial(real, jobs, *args, **kwargs), [])


def _dramatiq(broker: Any, real: Any, /, message: Any, **kwargs: Any) -> Enqueue:
    publish = functools.partial(real, _frozen(message), **kwargs)
    return Enqueue([message.actor_name], publish, message, bool(message.options.get("retries")))


def _huey(huey: Any, real: Any, /, task: Any) -> Enqueue:
    api, publish = sys.modules["huey.api"], functools.partial(real, task)
    if not isinstance(task, api.Task):
        return Enqueue([""], publish)
    task.args, task.kwargs = _frozen(task.args), _frozen(task.kwargs)
    results, step = [], task
    while step is not None and huey.results:
        results.append(api.Result(huey, step))
        step = step.on_complete
    handle = api.ResultGroup(results) if len(results) > 1 else next(iter(results), None)
    return Enqueue([f"{task.__module__}.{task.name}"], publish, handle)


def function_call(function: Any, real: Any, /, *args: Any, **kwargs: Any) -> Enqueue:
    job = next(iter((*args, *kwargs.values())), "")
    name = job if isinstance(job, str) else getattr(job, "__name__", "")
    return Enqueue([name], functools.partial(real, *args, **kwargs))


_RQ_ENQUEUES: dict[str, Describe] = {
    "enqueue_job": _rq,
    "schedule_job": _rq,
    "enqueue_many": _rq_many,
}
LIBRARIES = (
    Library("celery", "Celery", {"send_task": celery_call}),
    Library("rq", "Queue", _RQ_ENQUEUES, runs_inline="run_job"),
    Library("dramatiq", "Broker", {"enqueue": _dramatiq}),
    Library("huey.api", "Huey", {"enqueue": _huey}, runs_inline="execute", retries="_requeue_task"),
)
