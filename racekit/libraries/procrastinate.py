"""Procrastinate. A job is a row, written by a SELECT of a function."""

from __future__ import annotations

from functools import partial
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from racekit.durations import seconds_until
from racekit.libraries.base import (
    AT_ONCE,
    DECORATED,
    WITH_THE_COMMIT,
    InSource,
    QueueLibrary,
    SourceEnqueue,
    Timing,
)
from racekit.probes import units
from racekit.probes.enqueues import call_registry, tables
from racekit.probes.enqueues.call_registry import BuilderMethod, EnqueueMethod, KnownCall
from racekit.probes.enqueues.wrapping import describe_run, observe, or_blind_spot, running
from racekit.probes.patches import Function, Patches
from racekit.probes.publications import JobBatch, Publication

NAME = "Procrastinate"

# A job manager does not know its app.
_tasks: WeakKeyDictionary[Any, WeakValueDictionary[str, Any]] = WeakKeyDictionary()


def attach(patches: Patches) -> None:
    from procrastinate import App, jobs, manager, tasks, worker

    for name in ("batch_defer_jobs", "batch_defer_jobs_async"):
        observe(patches, manager.JobManager, name, _defer_jobs, _id_of)
    patches.wrap(tasks.Task, "configure", _configuring)
    patches.wrap(worker.Worker, "_process_job", _processing)
    patches.wrap(worker.Worker, "_log_job_outcome", _noting_error)
    configure = tasks.Task.configure
    for kind, deferrer_of in ((jobs.JobDeferrer, lambda same: same), (tasks.Task, configure)):
        one, many = (
            EnqueueMethod(partial(_defer, deferrer_of)),
            EnqueueMethod(partial(_batch, deferrer_of)),
        )
        calls: dict[str, KnownCall] = {"defer": one, "defer_async": one}
        call_registry.declare(
            patches, kind, calls | {"batch_defer": many, "batch_defer_async": many}
        )
    call_registry.declare(patches, tasks.Task, {"configure": BuilderMethod(configure)})
    call_registry.declare(patches, App, {"configure_task": BuilderMethod(App.configure_task)})


def _id_of(result: Any) -> object:
    return (result[0] if type(result) is list else result).id


def _described(job: Any, task: Any) -> Publication:
    return Publication(
        NAME,
        job.task_name,
        kwargs=dict(job.task_kwargs),
        function=getattr(task, "func", None),
        task=task,
        job_id=None if job.id is None else str(job.id),
        delayed=job.scheduled_at is not None,
        delay=seconds_until(job.scheduled_at),
    )


def _defer_jobs(job_manager: Any, /, jobs: Any, connection: Any = None) -> Publication | None:
    known: Any = _tasks.get(job_manager, {})
    parts = [_described(job, known.get(job.task_name)) for job in list.copy(jobs)]
    if not parts:
        return None
    publication = parts[0] if len(parts) == 1 else JobBatch(NAME, parts)
    connector = {base.__name__ for base in type(job_manager.connector).__mro__}
    for each in (publication, *parts):
        each.stored_by, each.stand_in = "statement", "InMemoryConnector" in connector
    if connection is not None:
        publication.would_use = tables.on_connection(connection)
    elif "DjangoConnector" in connector:
        publication.would_use = tables.on_django_alias(job_manager.connector.alias)
    elif not publication.stand_in:
        publication.would_use = tables.on_own_pool
    return publication


def _defer(deferrer_of: Function, sender: Any, /, *_: Any, **kwargs: Any) -> Publication | None:
    return _batch(deferrer_of, sender, kwargs)


def _batch(deferrer_of: Function, sender: Any, /, *each: Any) -> Publication | None:
    deferrer = deferrer_of(sender)
    new = [deferrer.make_new_job(**kwargs) for kwargs in each]
    return _defer_jobs(deferrer.job_manager, new, getattr(deferrer, "connection", None))


def _configuring(original: Function) -> Function:
    def configure(task: Any, /, *args: Any, **options: Any) -> Any:
        deferrer = original(task, *args, **options)
        with or_blind_spot("which task a Procrastinate job belongs to"):
            _tasks.setdefault(deferrer.job_manager, WeakValueDictionary())[task.name] = task
        return deferrer

    return configure


def _processing(original: Function) -> Function:
    async def process(running_worker: Any, /, context: Any) -> Any:
        job = context.job
        described = describe_run(_described, job, running_worker.app.tasks.get(job.task_name))
        with running(described, job.attempts + 1):
            return await original(running_worker, context)

    return process


def _noting_error(original: Function) -> Function:
    def log(*args: Any, **kwargs: Any) -> Any:
        if (unit := units.entered()) and isinstance(kwargs.get("exc_info"), BaseException):
            unit.error = kwargs["exc_info"]
        return original(*args, **kwargs)

    return log


def _timing(enqueue: SourceEnqueue) -> Timing:
    shares = ".contrib.django." in enqueue.route or "connection" in enqueue.options
    return WITH_THE_COMMIT if shares else AT_ONCE


LIBRARY = QueueLibrary(
    NAME,
    probes={"procrastinate": attach},
    source=InSource(
        "procrastinate",
        enqueues=[
            r"procrastinate\.(\w+\.)*(App\(\)|Blueprint\(\)|app)"
            rf"\.(task{DECORATED}(\.configure\(\))?|configure_task\(\))\.(batch_)?defer(_async)?"
        ],
        unmistakable=["defer_async"],
        timing=_timing,
        looks_like=r"(task|job)\.defer$",
    ),
    fix="task.configure(connection=connection).defer(...)",
)
