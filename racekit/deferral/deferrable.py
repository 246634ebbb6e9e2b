"""How each library's enqueue is put off.

All that can be done at the call is done there, so that a bad argument raises while the write can
still be undone, and the job gets its arguments as they were. Only the publishing waits.
"""

from __future__ import annotations

import copy
import functools
import inspect
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any
from weakref import WeakValueDictionary

from racekit.deferral.holding import HeldCall
from racekit.deferral.switch import Switch, enqueueing
from racekit.deferral.waiting import ComingCommit, check_arguments
from racekit.probes.queues import celery_jobs
from racekit.probes.queues.announcing import announcing

_APPLY_ASYNC_PARAMETERS = ("args", "kwargs", "task_id", "producer", "link", "link_error", "shadow")
_celery_hold: ContextVar[Callable[..., None] | None] = ContextVar("racekit_celery", default=None)
"""Inside a `send_task` that is to wait: what takes the finished message."""


def _method(client: Any, name: str) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> object:
        # Looked up each time, so that whoever patches the class later is still called.
        # By `__class__`, which sees through a proxy such as Celery's `current_app`.
        return getattr(client.__class__, name)(client, *args, **kwargs)

    return call


def _frozen(value: Any) -> Any:
    """A copy of what the library would have serialised by now."""
    with suppress(Exception):
        return copy.deepcopy(value)
    return _with_new_containers(value)


def _with_new_containers(value: Any) -> Any:
    """Lists, sets and dictionaries as they are now. Other objects keep their identity."""
    if type(value) is dict:
        return {key: _with_new_containers(item) for key, item in value.items()}
    if type(value) in (list, tuple, set):
        return type(value)(map(_with_new_containers, value))
    return value


def defer_celery(app: Any, switch: Switch) -> None:
    """`send_task` runs at the call: it routes, checks and builds the message, which then waits."""
    real = _method(app, "send_task")

    def send_task(name: str, *args: Any, **options: Any) -> object:
        # The worker has dropped the old message, and the failure usually brings a rollback.
        is_retry = options.get("retries") or options.get("replaced_task_nesting")
        commit = None if is_retry else switch.commit_for(name)
        if commit:
            _intercept_celery_messages(app.amqp)
        token = _celery_hold.set(functools.partial(hold, commit) if commit else None)
        try:
            return real(name, *args, **options)
        finally:
            _celery_hold.reset(token)

    def hold(commit: ComingCommit, producer: Any, name: str, message: Any, **options: Any) -> None:
        serializer = options.get("serializer") or app.conf.task_serializer
        sys.modules["kombu.serialization"].dumps(message.body, serializer)
        message, options = _frozen(message), options | {"headers": _frozen(options.get("headers"))}
        # The producer is only lent for the call, but its connection says which broker is meant.
        producers = sys.modules["kombu.pools"].producers[producer.connection]

        def publish() -> None:
            _celery_hold.set(None)
            with (
                announcing(celery_jobs.message(app, name, message)),
                producers.acquire(block=True) as own,
                own.connection._reraise_as_library_errors(),
            ):
                app.amqp.send_task_message(own, name, message, **options)

        switch.hold(commit, name, publish)

    app.send_task = send_task
    _defer_eager_celery_tasks(app, switch)


def _intercept_celery_messages(amqp: Any) -> None:
    # Not done at start-up, since Celery reads its settings when this attribute is first used.
    send = amqp.send_task_message
    if getattr(send, "__name__", "") != "send_or_hold":

        def send_or_hold(*args: Any, **options: Any) -> object:
            return (_celery_hold.get() or send)(*args, **options)

        amqp.send_task_message = send_or_hold


def _defer_eager_celery_tasks(app: Any, switch: Switch) -> None:
    """Eager mode skips `send_task`, and tests should see the order that production has."""
    base = app.Task
    own = vars(base).get("apply_async")

    def apply_async(task: Any, *args: Any, **options: Any) -> Any:
        real = functools.partial(own, task) if own else super(base, task).apply_async
        if not app.conf.task_always_eager:
            return real(*args, **options)
        if options.get("retries") or not (commit := switch.commit_for(task.name)):
            # The task runs inline, and its own enqueues wait for its own commit.
            return enqueueing(at_once=False)(real)(*args, **options)
        options |= zip(_APPLY_ASYNC_PARAMETERS, args, strict=False)
        job_args, job_kwargs = options.pop("args", None), options.pop("kwargs", None)
        if task.typing and hasattr(task, "__header__"):
            task.__header__(*job_args or (), **job_kwargs or {})
        # Celery turns Pydantic's models into plain data only further on.
        if not getattr(task, "_dump_pydantic_arguments", None):
            serializer = options.get("serializer") or task.serializer
            sys.modules["kombu.serialization"].dumps((job_args, job_kwargs), serializer)
        options |= {"task_id": options.get("task_id") or str(uuid.uuid4()), "producer": None}
        run = functools.partial(real, _frozen(job_args), _frozen(job_kwargs), **options)
        switch.hold(commit, task.name, enqueueing(at_once=False)(run))
        return task.AsyncResult(options["task_id"])

    base.apply_async = apply_async


class _WouldUseRedis(Exception):
    pass


class _NoRedis:
    def __getattr__(self, name: str) -> Any:
        raise _WouldUseRedis


def defer_rq(queue: Any, switch: Switch) -> None:
    rq = sys.modules["rq"]
    held_unique: WeakValueDictionary[str, HeldCall] = WeakValueDictionary()

    def rehearse(name: str, call: inspect.BoundArguments) -> None:
        """RQ checks a call before it first uses Redis, so run a copy of it up to there."""
        offline, job = copy.copy(queue), copy.copy(call.arguments["job"])
        offline.connection = job.connection = _NoRedis()
        with suppress(_WouldUseRedis):
            inspect.unwrap(getattr(rq.Queue, name))(offline, job, *call.args[2:], **call.kwargs)

    def refuse_duplicate(job: Any, commit: ComingCommit) -> None:
        earlier = held_unique.get(job.id)
        is_held = earlier and earlier.is_alive and commit.includes(earlier)
        if is_held or queue.connection.exists(job.key):
            raise rq.exceptions.DuplicateJobError(f"Job with ID '{job.id}' already exists")

    def deferring_one(name: str) -> Callable[..., object]:
        real, accepted = _method(queue, name), inspect.signature(getattr(rq.Queue, name))

        def enqueue(job: Any, *args: Any, **kwargs: Any) -> object:
            call = accepted.bind(queue, job, *args, **kwargs)
            # With a Redis pipeline, the caller decides when the job becomes visible.
            has_pipeline = call.arguments.get("pipeline") is not None
            if has_pipeline or not (commit := switch.commit_for(job.func_name)):
                return real(job, *args, **kwargs)
            rehearse(name, call)
            if "datetime" in call.arguments:
                call.arguments["datetime"].utctimetuple()
            # This serialises the arguments, and the job keeps the result.
            job.to_dict()
            publish: Any = functools.partial(real, job, *args, **kwargs)
            if not call.arguments.get("unique"):
                switch.hold(commit, job.func_name, publish)
                return job
            refuse_duplicate(job, commit)

            def publish_unless_there() -> None:
                # Another process was quicker. The job exists, which is all that was asked for.
                with suppress(rq.exceptions.DuplicateJobError):
                    publish()

            held_unique[job.id] = switch.hold(commit, job.func_name, publish_unless_there)
            return job

        return enqueue

    def enqueue_many(job_datas: Any, pipeline: Any = None, *args: Any, **kwargs: Any) -> object:
        real, given = _method(queue, "enqueue_many"), list(job_datas)
        jobs = [] if pipeline is not None else list(map(job_of, given))
        if not (commit := switch.commit_for(*(job.func_name for job in jobs))):
            return real(given, pipeline, *args, **kwargs)
        for job in jobs:
            job.to_dict()
        frozen = [
            data._replace(args=_frozen(data.args), kwargs=_frozen(data.kwargs), job_id=job.id)
            for data, job in zip(given, jobs, strict=True)
        ]
        switch.hold(commit, jobs[0].func_name, lambda: real(frozen, None, *args, **kwargs))
        return jobs

    def job_of(data: Any) -> Any:
        options = data._asdict()
        del options["at_front"]
        return queue.create_job(**options)

    queue.enqueue_job = deferring_one("enqueue_job")
    queue.schedule_job = deferring_one("schedule_job")
    queue.enqueue_many = enqueue_many
    # A job that runs inline has its own enqueues wait for its own commit.
    queue.run_job = enqueueing(at_once=False)(_method(queue, "run_job"))


def defer_dramatiq(broker: Any, switch: Switch) -> None:
    real = _method(broker, "enqueue")

    def enqueue(message: Any, *, delay: Any = None) -> object:
        # The worker has dropped the old message, and the failure usually brings a rollback.
        if message.options.get("retries") or not (commit := switch.commit_for(message.actor_name)):
            return real(message, delay=delay)
        message.encode()
        if not isinstance(delay, int | float | None):
            raise TypeError(f"delay is a number of milliseconds, not {type(delay).__name__}")
        publish = functools.partial(real, _frozen(message), delay=delay)
        switch.hold(commit, message.actor_name, publish)
        return message

    broker.enqueue = enqueue


def defer_huey(huey: Any, switch: Switch) -> None:
    api, real = sys.modules["huey.api"], _method(huey, "enqueue")

    def enqueue(task: Any) -> object:
        name = f"{task.__module__}.{getattr(task, 'name', '')}"
        # For a group or a chord, Huey calls this again with each task.
        if not isinstance(task, api.Task) or not (commit := switch.commit_for(name)):
            return real(task)
        if not huey.immediate:
            huey.serialize_task(task)
        results, step = [], task
        while step is not None:
            step.args, step.kwargs = _frozen(step.args), _frozen(step.kwargs)
            results += [api.Result(huey, step)] if huey.results else []
            step = step.on_complete
        switch.hold(commit, name, functools.partial(real, task))
        return api.ResultGroup(results) if len(results) > 1 else next(iter(results), None)

    huey.enqueue = enqueue
    # A job that runs inline has its own enqueues wait for its own commit. A retry never waits.
    huey.execute = enqueueing(at_once=False)(_method(huey, "execute"))
    huey._requeue_task = enqueueing(at_once=True)(_method(huey, "_requeue_task"))


def defer_function(function: Callable[..., object], switch: Switch) -> Callable[..., object]:
    @functools.wraps(function)
    def enqueue(*args: Any, **kwargs: Any) -> object:
        job = next(iter((*args, *kwargs.values())), "")
        name = job if isinstance(job, str) else getattr(job, "__name__", "")
        # With a Redis pipeline, the caller decides when the job becomes visible.
        if kwargs.get("pipeline") is not None or not (commit := switch.commit_for(name)):
            return function(*args, **kwargs)
        check_arguments(function, args, kwargs)
        args, kwargs = _with_new_containers((args, kwargs))
        switch.hold(commit, name, functools.partial(function, *args, **kwargs))
        return None

    return enqueue


CLIENTS: dict[tuple[str, str], Callable[[Any, Switch], None]] = {
    ("celery", "Celery"): defer_celery,
    ("rq", "Queue"): defer_rq,
    ("dramatiq", "Broker"): defer_dramatiq,
    ("huey.api", "Huey"): defer_huey,
}
"""By the module and the name of each client's class."""
