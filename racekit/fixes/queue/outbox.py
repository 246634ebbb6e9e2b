"""The outbox's relay: a handler that publishes each job to a broker."""

from __future__ import annotations

import sys
from inspect import isawaitable
from typing import Any

from racekit.fixes.auto_defer import enqueue_now
from racekit.fixes.publishers import publishes_when_called
from racekit.fixes.queue.handlers import require_handler
from racekit.fixes.queue.job import Handler, Job
from racekit.probes.callbacks import finish


def relay_to(broker: Any) -> Handler:
    """A handler for a `Worker`, from a Celery app, an RQ queue, a Dramatiq broker or a function.

    A payload that is a list becomes the task's arguments, and a dict its keyword arguments. The
    job's `message_id` becomes the task's id. A function gets the `Job` itself.
    """
    publish = _publisher(broker)

    def relay(job: Job) -> None:
        # Deferred to the batch's commit, a publish that failed would have no job left to retry.
        with enqueue_now():
            if isawaitable(result := publish(job)):
                finish(result)

    return relay


def _publisher(broker: Any) -> Handler:
    for module, name, publisher in (
        ("celery", "Celery", _to_celery),
        ("rq", "Queue", _to_rq),
        ("dramatiq", "Broker", _to_dramatiq),
    ):
        if isinstance(broker, getattr(sys.modules.get(module), name, ())):
            return publisher(broker)
    if not publishes_when_called(broker):
        raise TypeError(
            "a relay needs a Celery app, an RQ queue, a Dramatiq broker or a function, "
            f"not {broker!r:.60}"
        )
    require_handler("the relay's function", broker)
    return broker


def _to_celery(app: Any) -> Handler:
    # As Celery's worker does. A task that is not imported is sent without its own queue.
    app.loader.import_default_modules()

    def publish(job: Job) -> None:
        args, kwargs = _arguments(job)
        if task := app.tasks.get(job.task):
            task.apply_async(args, kwargs, task_id=job.message_id)
        else:
            app.send_task(job.task, args, kwargs, task_id=job.message_id)

    return publish


def _to_rq(queue: Any) -> Handler:
    def publish(job: Job) -> None:
        args, kwargs = _arguments(job)
        # django-rq's own method can hold a job for the end of a request, which never comes here.
        enqueue = getattr(queue, "original_enqueue_call", queue.enqueue_call)
        enqueue(job.task, args=args, kwargs=kwargs, job_id=job.message_id)

    return publish


def _to_dramatiq(broker: Any) -> Handler:
    def publish(job: Job) -> None:
        args, kwargs = _arguments(job)
        message = broker.get_actor(job.task).message_with_options(args=tuple(args), kwargs=kwargs)
        broker.enqueue(message.copy(message_id=job.message_id))

    return publish


def _arguments(job: Job) -> tuple[list[Any], dict[str, Any]]:
    if isinstance(job.payload, dict):
        return [], job.payload
    if isinstance(job.payload, list):
        return job.payload, {}
    return [] if job.payload is None else [job.payload], {}
