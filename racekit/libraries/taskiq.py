"""Taskiq, on any broker."""

from __future__ import annotations

from functools import partial
from typing import Any

from racekit.durations import seconds_until
from racekit.libraries.base import InSource, QueueLibrary
from racekit.probes import units
from racekit.probes.enqueues import call_registry
from racekit.probes.enqueues.call_registry import BuilderMethod, EnqueueMethod, KnownCall
from racekit.probes.enqueues.wrapping import describe_run, observe, observe_subclasses, running
from racekit.probes.patches import Function, Patches
from racekit.probes.publications import Publication, in_progress

NAME = "Taskiq"
_REPEAT_COUNTERS = ("_retries", "X-Taskiq-requeue")


def attach(patches: Patches) -> None:
    from taskiq import AsyncBroker, Context, middlewares
    from taskiq.decor import AsyncTaskiqDecoratedTask
    from taskiq.kicker import AsyncKicker
    from taskiq.receiver import Receiver

    observe(patches, AsyncKicker, "kiq", _kiq, lambda task: task.task_id)
    observe_subclasses(patches, AsyncBroker, ["kick"], _kick)
    on_a_task: dict[str, KnownCall] = {
        "kiq": EnqueueMethod(_kiq),
        "kicker": BuilderMethod(lambda task: AsyncKicker(task.task_name, task.broker, task.labels)),
    }
    for when in ("time", "cron", "interval"):
        if hasattr(AsyncKicker, name := f"schedule_by_{when}"):
            observe(patches, AsyncKicker, name, partial(_schedule, when))
            on_a_task[name] = EnqueueMethod(partial(_schedule, when))
    call_registry.declare(patches, AsyncTaskiqDecoratedTask, on_a_task)
    unchanged = BuilderMethod(lambda kicker, /, *_, **__: kicker)
    builders = ("with_labels", "with_task_id", "with_schedule_id", "with_broker")
    call_registry.declare(patches, AsyncKicker, dict.fromkeys(builders, unchanged))
    patches.wrap(Receiver, "run_task", _running_task)
    patches.wrap(Context, "requeue", _requeuing)
    for name in ("SimpleRetryMiddleware", "SmartRetryMiddleware"):
        if retrier := getattr(middlewares, name, None):
            patches.wrap(retrier, "on_error", _noting_error)


def _described(broker: Any, name: str, args: Any, kwargs: Any) -> Publication:
    task = broker.find_task(name)
    function = getattr(task, "original_func", None)
    return Publication(NAME, name, tuple(args), dict(kwargs), function, task)


def _running_job(task_id: object) -> Publication | None:
    unit = units.entered()
    return unit.job if task_id and unit and unit.job and unit.job.job_id == task_id else None


def _kiq(sender: Any, /, *args: Any, **kwargs: Any) -> Publication | None:
    if _running_job(getattr(sender, "custom_task_id", None)):
        return None  # A retry.
    publication = _described(sender.broker, sender.task_name, args, kwargs)
    publication.delayed = bool(sender.labels.get("delay"))
    publication.delay = seconds_until(sender.labels.get("delay"))
    return publication


def _kick(broker: Any, /, message: Any) -> Publication | None:
    below_kiq = (outer := in_progress()) and outer.library == NAME
    if below_kiq or _running_job(message.task_id):
        return None
    return _received(broker, broker.formatter.loads(message.message))


def _schedule(when: str, sender: Any, /, *args: Any, **kwargs: Any) -> Publication | None:
    for name in ("source", when)[len(args) :]:
        del kwargs[name]
    if publication := _kiq(sender, *args[2:], **kwargs):
        # A schedule source may be a table.
        publication.delayed, publication.stored_by = True, "write"
    return publication


def _received(broker: Any, message: Any) -> Publication:
    job = _described(broker, message.task_name, message.args, message.kwargs)
    job.job_id = message.task_id
    return job


def _running_task(original: Function) -> Function:
    async def run_task(receiver: Any, /, target: Any, message: Any, *a: Any, **k: Any) -> Any:
        counts = (str(message.labels.get(name)) for name in _REPEAT_COUNTERS)
        attempt = 1 + sum(int(count) for count in counts if count.isdecimal())
        with running(describe_run(_received, receiver.broker, message), attempt) as unit:
            result = await original(receiver, target, message, *a, **k)
            if unit and result.is_err and _is_failure(result.error):
                unit.error = result.error
            return result

    return run_task


def _is_failure(error: object) -> bool:
    from taskiq.exceptions import NoResultError

    return not isinstance(error, NoResultError)


def _requeuing(original: Function) -> Function:
    async def requeue(context: Any) -> Any:
        if job := _running_job(context.message.task_id):
            job.wants_retry = True
        return await original(context)

    return requeue


def _noting_error(original: Function) -> Function:
    """A retry takes the error out of the job's result."""

    async def on_error(middleware: Any, /, message: Any, result: Any, exception: Any) -> Any:
        if (unit := units.entered()) and _is_failure(exception):
            unit.error = exception
        return await original(middleware, message, result, exception)

    return on_error


LIBRARY = QueueLibrary(
    NAME,
    probes={"taskiq": attach},
    source=InSource(
        "taskiq",
        packages=r"taskiq\w*",
        enqueues=[r"taskiq\w*\..*\.kiq"],
        unmistakable=["kiq"],
    ),
)
