"""Holds a Celery app's enqueues until the commit."""

from __future__ import annotations

import functools
import sys
import uuid
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from racekit.libraries.base import Deferrer, enqueueing, frozen, unpatched
from racekit.libraries.celery import described_message
from racekit.probes.enqueues.wrapping import announcing
from racekit.probes.publications import setting

_APPLY_ASYNC_PARAMETERS = ("args", "kwargs", "task_id", "producer", "link", "link_error", "shadow")
_celery_hold: ContextVar[Callable[..., None] | None] = ContextVar("racekit_celery", default=None)
"""Inside a `send_task` that is to wait: what takes the finished message."""


def defer(app: Any, deferrer: Deferrer) -> None:
    """`send_task` runs at the call: it routes, checks and builds the message, which then waits."""
    real = unpatched(app, "send_task")

    def send_task(name: str, *args: Any, **options: Any) -> object:
        # The worker has dropped the old message, and the failure usually brings a rollback.
        is_retry = options.get("retries") or options.get("replaced_task_nesting")
        commit = None if is_retry else deferrer.commit_for(name)
        if commit:
            _intercept_celery_messages(app.amqp)
        with setting(_celery_hold, functools.partial(hold, commit) if commit else None):
            return real(name, *args, **options)

    def hold(commit: Any, producer: Any, name: str, message: Any, **options: Any) -> None:
        serializer = options.get("serializer") or app.conf.task_serializer
        sys.modules["kombu.serialization"].dumps(message.body, serializer)
        message, options = frozen(message), options | {"headers": frozen(options.get("headers"))}
        # The producer is only lent for the call, but its connection says which broker is meant.
        producers = sys.modules["kombu.pools"].producers[producer.connection]

        def publish() -> None:
            _celery_hold.set(None)
            with (
                announcing(described_message(app, name, message)),
                producers.acquire(block=True) as own,
                own.connection._reraise_as_library_errors(),
            ):
                app.amqp.send_task_message(own, name, message, **options)

        deferrer.hold(commit, name, publish)

    app.send_task = send_task
    _defer_eager_celery_tasks(app, deferrer)


def _intercept_celery_messages(amqp: Any) -> None:
    # Not done at start-up, since Celery reads its settings when this attribute is first used.
    send = amqp.send_task_message
    if getattr(send, "__name__", "") != "send_or_hold":

        def send_or_hold(*args: Any, **options: Any) -> object:
            return (_celery_hold.get() or send)(*args, **options)

        amqp.send_task_message = send_or_hold


def _defer_eager_celery_tasks(app: Any, deferrer: Deferrer) -> None:
    """Eager mode skips `send_task`, and tests should see the order that production has."""
    base = app.Task
    own = vars(base).get("apply_async")

    def apply_async(task: Any, *args: Any, **options: Any) -> Any:
        real = functools.partial(own, task) if own else super(base, task).apply_async
        if not app.conf.task_always_eager:
            return real(*args, **options)
        if options.get("retries") or not (commit := deferrer.commit_for(task.name)):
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
        run = functools.partial(real, frozen(job_args), frozen(job_kwargs), **options)
        deferrer.hold(commit, task.name, enqueueing(at_once=False)(run))
        return task.AsyncResult(options["task_id"])

    base.apply_async = apply_async
