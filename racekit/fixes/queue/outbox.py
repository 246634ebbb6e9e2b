"""The outbox: a handler that publishes each job to a broker, and a consumer's guard on repeats."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, TypeGuard

from racekit.fixes.queue import clients
from racekit.fixes.queue.job import Handler, Job

_RECEIVE = (
    "INSERT INTO racekit_received (message_id) VALUES (%s) ON CONFLICT DO NOTHING RETURNING true"
)


def relay_to(broker: Any) -> Handler:
    """A handler for a `Worker`, from a Celery app, an RQ queue, a Dramatiq broker or a function.

    A payload that is a list becomes the task's arguments, and a dict its keyword arguments. The
    job's `message_id` becomes the task's id. A function gets the `Job` itself.
    """

    def celery(job: Job) -> None:
        args, kwargs = _arguments(job)
        # Through the task where this process has it, so that its own routing applies.
        if task := broker.tasks.get(job.task):
            task.apply_async(args, kwargs, task_id=job.message_id)
        else:
            broker.send_task(job.task, args, kwargs, task_id=job.message_id)

    def rq(job: Job) -> None:
        args, kwargs = _arguments(job)
        broker.enqueue_call(job.task, args=args, kwargs=kwargs, job_id=job.message_id)

    def dramatiq(job: Job) -> None:
        args, kwargs = _arguments(job)
        message = broker.get_actor(job.task).message_with_options(args=tuple(args), kwargs=kwargs)
        broker.enqueue(message.copy(message_id=job.message_id))

    for module, name, handler in (
        ("celery", "Celery", celery),
        ("rq", "Queue", rq),
        ("dramatiq", "Broker", dramatiq),
    ):
        if isinstance(broker, getattr(sys.modules.get(module), name, ())):
            return handler
    if not publishes_when_called(broker):
        raise TypeError(
            "a relay needs a Celery app, an RQ queue, a Dramatiq broker or a function, "
            f"not {broker!r:.60}"
        )
    return broker


def publishes_when_called(client: object) -> TypeGuard[Callable[..., object]]:
    """A class or a task is callable too, but calling a task runs it here and publishes nothing."""
    tasks = (("celery.app.task", "Task"), ("dramatiq", "Actor"))
    return (
        callable(client)
        and not isinstance(client, type)
        and not any(isinstance(client, getattr(sys.modules.get(m), name, ())) for m, name in tasks)
    )


def first_delivery(using: Any, message_id: str) -> bool:
    """Whether this message is new. Call it inside the transaction that acts on the message.

    The record commits or rolls back with that work. A repeat that comes meanwhile waits for it.
    """
    return bool(clients.value(using, _RECEIVE, [_checked(message_id)]))


async def afirst_delivery(using: Any, message_id: str) -> bool:
    return bool(await clients.avalue(using, _RECEIVE, [_checked(message_id)]))


def _checked(message_id: object) -> str:
    # As text, None would make every later message without an id a repeat.
    if not message_id:
        raise ValueError("first_delivery needs the message's id, and got none")
    return str(message_id)


def _arguments(job: Job) -> tuple[list[Any], dict[str, Any]]:
    if isinstance(job.payload, dict):
        return [], job.payload
    if isinstance(job.payload, list):
        return job.payload, {}
    return [] if job.payload is None else [job.payload], {}
