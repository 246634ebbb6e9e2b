"""arq. A job is known by its name: only the worker has the function."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any

from racekit.durations import seconds_until
from racekit.libraries.base import InSource, QueueLibrary, pickled
from racekit.probes.enqueues import call_registry
from racekit.probes.enqueues.call_registry import BuilderMethod, Unbuilt
from racekit.probes.enqueues.wrapping import observe, running
from racekit.probes.patches import Function, Patches
from racekit.probes.publications import Publication, setting

NAME = "arq"
_OPTIONS = {"_job_id", "_queue_name", "_defer_until", "_defer_by", "_expires", "_job_try"}

_starting: ContextVar[bool] = ContextVar("racekit_arq_starting", default=False)


def attach(patches: Patches) -> None:
    from arq import connections
    from arq.cron import CronJob
    from arq.worker import Function as WorkerFunction
    from arq.worker import Worker

    pool = connections.ArqRedis
    observe(patches, pool, "enqueue_job", _enqueue_job, lambda job: job and job.job_id)
    call_registry.declare_function(
        patches, connections.create_pool, BuilderMethod(lambda *_, **__: Unbuilt(pool))
    )
    call_registry.declare_class(patches, pool, lambda kind, /, *_, **__: Unbuilt(kind))
    patches.wrap(Worker, "run_job", _running_job)
    # run_job() calls `function.coroutine` itself, and catches what that raises.
    for kind in (WorkerFunction, CronJob):
        patches.set(kind, "coroutine", property(_coroutine, _set_coroutine))


def _enqueue_job(pool: Any, /, function: str, *args: Any, **kwargs: Any) -> Publication:
    own = {name: value for name, value in kwargs.items() if name not in _OPTIONS}
    when = kwargs.get("_defer_until") or kwargs.get("_defer_by")
    return Publication(
        NAME, str(function), args, own, delayed=bool(when), delay=seconds_until(when)
    )


def _running_job(original: Function) -> Function:
    async def run_job(*args: Any, **kwargs: Any) -> Any:
        with setting(_starting, True):
            return await original(*args, **kwargs)

    return run_job


def _set_coroutine(function: Any, coroutine: Any) -> None:
    vars(function)["coroutine"] = coroutine


def _coroutine(function: Any) -> Any:
    body = vars(function)["coroutine"]

    async def run(context: Any, /, *args: Any, **kwargs: Any) -> Any:
        _starting.set(False)
        job = Publication(NAME, function.name, args, kwargs, body, function, context["job_id"])
        with running(job, context["job_try"]):
            return await body(context, *args, **kwargs)

    return run if _starting.get() else body


LIBRARY = QueueLibrary(
    NAME,
    probes={"arq": attach},
    source=InSource(
        "arq",
        enqueues=[r"arq\.(\w+\.)*(create_pool|ArqRedis)\(\)\.enqueue_job"],
        unmistakable=["enqueue_job"],
    ),
    codec=pickled,
)
