"""Taskiq, on any broker."""

from __future__ import annotations

from typing import Any

from taskiq.decor import AsyncTaskiqDecoratedTask
from taskiq.kicker import AsyncKicker
from taskiq.receiver import Receiver

from racekit.probes import units
from racekit.probes.patches import Function, Patches
from racekit.probes.publications import Publication
from racekit.probes.queues import meanings
from racekit.probes.queues.announcing import attempted, observe, running
from racekit.probes.queues.meanings import Builder, Enqueue

LIBRARY = "Taskiq"


def attach(patches: Patches) -> None:
    observe(patches, AsyncKicker, "kiq", _kiq, lambda task: task.task_id)
    observe(patches, AsyncKicker, "schedule_by_time", _schedule)
    patches.wrap(Receiver, "run_task", _running_task)
    unchanged = Builder(lambda kicker, /, *_, **__: kicker)
    builders = ("with_labels", "with_task_id", "with_schedule_id", "with_broker")
    meanings.declare(patches, AsyncKicker, dict.fromkeys(builders, unchanged))
    meanings.declare(
        patches,
        AsyncTaskiqDecoratedTask,
        {
            "kiq": Enqueue(_kiq),
            "schedule_by_time": Enqueue(_schedule),
            "kicker": Builder(lambda task: AsyncKicker(task.task_name, task.broker, task.labels)),
        },
    )


def _described(broker: Any, name: str, args: Any, kwargs: Any) -> Publication:
    task = broker.find_task(name)
    function = getattr(task, "original_func", None)
    return Publication(LIBRARY, name, tuple(args), dict(kwargs), function, task)


def _kiq(sender: Any, /, *args: Any, **kwargs: Any) -> Publication | None:
    unit, task_id = units.entered(), getattr(sender, "custom_task_id", None)
    if task_id and unit and unit.job and unit.job.job_id == task_id:
        return None  # The retry middleware.
    publication = _described(sender.broker, sender.task_name, args, kwargs)
    publication.delayed = bool(sender.labels.get("delay"))
    return publication


def _schedule(
    sender: Any, /, source: Any, time: Any, *args: Any, **kwargs: Any
) -> Publication | None:
    if publication := _kiq(sender, *args, **kwargs):
        publication.delayed = True
    return publication


def _received(receiver: Any, message: Any) -> Publication:
    job = _described(receiver.broker, message.task_name, message.args, message.kwargs)
    job.job_id = message.task_id
    return job


def _running_task(original: Function) -> Function:
    async def run_task(receiver: Any, /, target: Any, message: Any, *a: Any, **k: Any) -> Any:
        retries = str(message.labels.get("_retries", 0))
        attempt = int(retries) + 1 if retries.isdecimal() else 1
        with running(attempted(_received, receiver, message), attempt) as unit:
            # After a retry, the error is the one that the middleware put in its place.
            result = await original(receiver, target, message, *a, **k)
            if unit and result.is_err:
                unit.error = result.error
            return result

    return run_task
