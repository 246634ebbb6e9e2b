"""django-q2. Every job goes out through `async_task`, and a schedule is a row.

The ORM broker inserts each job on the alias that `Q_CLUSTER["orm"]` names, so a job commits with
the writes on that alias and no others.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any

from racekit.libraries.base import (
    AT_ONCE,
    WITH_THE_COMMIT,
    InSource,
    QueueLibrary,
    SourceEnqueue,
    Timing,
    pickled,
)
from racekit.probes.enqueues import call_registry
from racekit.probes.enqueues.call_registry import EnqueueMethod, Unbuilt, name_and_body
from racekit.probes.enqueues.tables import on_django_alias
from racekit.probes.enqueues.wrapping import describe_run, observe_function, running
from racekit.probes.patches import Patches
from racekit.probes.publications import JobBatch, Publication, Turn, apart

NAME = "django-q2"
_OPTIONS = {
    *("q_options", "task_name", "hook", "group", "save", "sync", "cached", "ack_failure"),
    *("iter_count", "iter_cached", "chain", "broker", "cluster", "timeout"),
}
_SCHEDULE_OPTIONS = _OPTIONS | {
    *("name", "schedule_type", "minutes", "repeats", "next_run", "cron", "intended_date_kwarg")
}

_starting: ContextVar[Any] = ContextVar("racekit_django_q_task", default=None)


def attach(patches: Patches) -> None:
    from django_q import tasks

    observe_function(patches, tasks.async_task, _async_task, lambda task_id: task_id)
    observe_function(patches, tasks.schedule, _schedule, lambda row: row.pk)
    # What the signal's receivers write is not the job's row, and nor is sync mode's result.
    patches.wrap(tasks.pre_enqueue, "send", apart())
    patches.wrap(tasks, "_sync", apart())
    # The rest call `async_task`, so they need describing only behind a mock.
    call_registry.declare_function(patches, tasks.async_iter, EnqueueMethod(_async_iter))
    call_registry.declare_function(patches, tasks.async_chain, EnqueueMethod(_async_chain))
    for kind, run in (
        (tasks.AsyncTask, lambda job: _async_task(job.func, *job.args, **job.kwargs)),
        (tasks.Iter, lambda job: _async_iter(job.func, job.args, **job.kwargs, broker=job.broker)),
        (tasks.Chain, lambda job: _async_chain(job.chain, broker=job.broker)),
    ):
        call_registry.declare(patches, kind, {"run": EnqueueMethod(run)})
    call_registry.declare_class(patches, tasks.AsyncTask, _unbuilt_task)


def attach_to_worker(patches: Patches) -> None:
    worker = sys.modules["django_q.worker"]
    patches.connect(worker.pre_execute, _note_start)
    # The worker catches what a job raises. This `with` block is around the body alone.
    patches.set(worker, "TimeoutHandler", partial(_around_body, worker.TimeoutHandler))


def _described(func: Any, args: Any, kwargs: Any, options: Any = ()) -> Publication:
    name, body = name_and_body(func)
    own = {key: value for key, value in kwargs.items() if key not in options}
    return Publication(NAME, name, tuple(args), own, body, body)


def _async_task(func: Any, *args: Any, **kwargs: Any) -> Publication:
    job = _described(func, args, kwargs, _OPTIONS)
    conf = sys.modules["django_q.conf"].Conf
    # This goes by the configuration, since sync mode and mocks use no broker.
    options = {**kwargs, **kwargs.get("q_options", {})}
    modules = _broker_modules(conf, options.get("broker"))
    if "django_q.brokers.orm" in modules:
        job.stored_by, job.would_use = "write", on_django_alias(conf.ORM or "default")
    elif not all(module.startswith("django_q.") for module in modules):
        # The project's own broker may insert a row too.
        job.stored_by = "write"
    return job


def _broker_modules(conf: Any, broker: Any) -> list[str]:
    """The modules of the broker's class and its bases. `get_broker` would connect to it."""
    if broker or conf.BROKER_CLASS:
        from django.utils.module_loading import import_string

        kind = type(broker) if broker else import_string(conf.BROKER_CLASS)
        return [base.__module__ for base in getattr(kind, "__mro__", [kind]) if base is not object]
    is_orm = conf.ORM and not conf.IRON_MQ and not isinstance(conf.SQS, dict)
    return ["django_q.brokers.orm"] if is_orm else []


def _schedule(func: Any, *args: Any, **kwargs: Any) -> Publication:
    from django.db import router
    from django_q.models import Schedule

    job = _described(func, args, kwargs, _SCHEDULE_OPTIONS)
    job.delayed, job.stored_by = True, "write"
    job.would_use = on_django_alias(router.db_for_write(Schedule))
    return job


def _async_iter(func: Any, args_iter: Any, **kwargs: Any) -> Publication | None:
    calls = [args if isinstance(args, tuple) else (args,) for args in args_iter]
    if not calls:
        return None
    batch = JobBatch(NAME, [_async_task(func, *args, **kwargs) for args in calls])
    batch.stored_by, batch.would_use = batch.parts[0].stored_by, batch.parts[0].would_use
    return batch


def _async_chain(
    chain: Any, group: Any = None, cached: Any = None, sync: Any = None, broker: Any = None
) -> Publication:
    """Only the first job goes out now. Each is a function or a tuple (function, args, kwargs)."""
    turns: list[Turn] = []
    for link in chain:
        link = link if type(link) is tuple else (link,)
        args = link[1] if len(link) > 1 else ()
        kwargs = link[2] if len(link) > 2 else {}
        turns.append(Turn(_async_task(link[0], *args, **kwargs | {"broker": broker}), turns[-1:]))
    first = replace(turns[0].job)
    first.turns = lambda: turns
    return first


def _unbuilt_task(kind: type, /, func: Any, *args: Any, **kwargs: Any) -> Unbuilt:
    return Unbuilt(kind, func=func, args=args, kwargs=kwargs)


def _note_start(task: Any = None, **_: Any) -> None:
    _starting.set(task)


def _received(task: Any) -> Publication:
    job = _described(task["func"], task["args"], task["kwargs"])
    job.job_id = task["id"]
    return job


@contextmanager
def _around_body(time_limit: Any, seconds: Any) -> Iterator[None]:
    with running(describe_run(_received, _starting.get())), time_limit(seconds):
        yield


def _settings() -> Iterator[tuple[str, object]]:
    if conf := sys.modules.get("django_q.conf"):
        yield "Q_CLUSTER.orm", conf.Conf.ORM
        yield "Q_CLUSTER.sync", conf.Conf.SYNC


def _timing(enqueue: SourceEnqueue) -> Timing:
    if enqueue.route.endswith(".schedule"):
        # A schedule is a row, whatever the broker.
        return WITH_THE_COMMIT
    aliases = enqueue.setting("orm")
    return Timing(str(aliases[0])) if aliases else AT_ONCE


LIBRARY = QueueLibrary(
    NAME,
    probes={"django_q.tasks": attach, "django_q.worker": attach_to_worker},
    source=InSource(
        "django_q",
        enqueues=[
            r"django_q\.tasks\.(async_(task|iter|chain)|schedule|(AsyncTask|Iter|Chain)\(\)\.run)"
        ],
        timing=_timing,
        settings=["orm"],
    ),
    codec=pickled,
    settings=_settings,
)
