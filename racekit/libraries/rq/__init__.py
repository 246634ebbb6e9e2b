"""RQ. Its other modules import the library, so each is loaded when it is first needed."""

from __future__ import annotations

import copy
import functools
import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

from racekit.libraries.base import (
    AT_ONCE,
    DECORATED,
    WITH_THE_COMMIT,
    Deferrer,
    InSource,
    LibraryClass,
    QueueLibrary,
    SourceEnqueue,
    Timing,
    enqueueing,
    frozen,
    pickled,
    unpatched,
)
from racekit.probes.registry import Lazy

NAME = "RQ"
_RQ = r"(django_)?rq\.(\w+\.)*"


class _WouldUseRedis(Exception):
    pass


class _NoRedis:
    def __getattr__(self, name: str) -> Any:
        raise _WouldUseRedis


def _defer(queue: Any, deferrer: Deferrer) -> None:
    rq = sys.modules["rq"]
    held_unique: WeakValueDictionary[str, Any] = WeakValueDictionary()

    def rehearse(name: str, call: inspect.BoundArguments) -> None:
        """RQ checks a call before it first uses Redis, so run a copy of it up to there."""
        offline, job = copy.copy(queue), copy.copy(call.arguments["job"])
        offline.connection = job.connection = _NoRedis()
        with suppress(_WouldUseRedis):
            inspect.unwrap(getattr(rq.Queue, name))(offline, job, *call.args[2:], **call.kwargs)

    def refuse_duplicate(job: Any, commit: Any) -> None:
        earlier = held_unique.get(job.id)
        is_held = earlier and earlier.is_alive and commit.includes(earlier)
        if is_held or queue.connection.exists(job.key):
            raise rq.exceptions.DuplicateJobError(f"Job with ID '{job.id}' already exists")

    def deferring_one(name: str) -> Callable[..., object]:
        real, accepted = unpatched(queue, name), inspect.signature(getattr(rq.Queue, name))

        def enqueue(job: Any, *args: Any, **kwargs: Any) -> object:
            call = accepted.bind(queue, job, *args, **kwargs)
            # With a Redis pipeline, the caller decides when the job becomes visible.
            has_pipeline = call.arguments.get("pipeline") is not None
            if has_pipeline or not (commit := deferrer.commit_for(job.func_name)):
                return real(job, *args, **kwargs)
            rehearse(name, call)
            if "datetime" in call.arguments:
                call.arguments["datetime"].utctimetuple()
            # This serialises the arguments, and the job keeps the result.
            job.to_dict()
            publish: Any = functools.partial(real, job, *args, **kwargs)
            if not call.arguments.get("unique"):
                deferrer.hold(commit, job.func_name, publish)
                return job
            refuse_duplicate(job, commit)

            def publish_unless_there() -> None:
                # Another process was quicker. The job exists, which is all that was asked for.
                with suppress(rq.exceptions.DuplicateJobError):
                    publish()

            held_unique[job.id] = deferrer.hold(commit, job.func_name, publish_unless_there)
            return job

        return enqueue

    def enqueue_many(job_datas: Any, pipeline: Any = None, *args: Any, **kwargs: Any) -> object:
        real, given = unpatched(queue, "enqueue_many"), list(job_datas)
        jobs = [] if pipeline is not None else list(map(job_of, given))
        if not (commit := deferrer.commit_for(*(job.func_name for job in jobs))):
            return real(given, pipeline, *args, **kwargs)
        for job in jobs:
            job.to_dict()
        copies = [
            data._replace(args=frozen(data.args), kwargs=frozen(data.kwargs), job_id=job.id)
            for data, job in zip(given, jobs, strict=True)
        ]
        deferrer.hold(commit, jobs[0].func_name, lambda: real(copies, None, *args, **kwargs))
        return jobs

    def job_of(data: Any) -> Any:
        options = data._asdict()
        del options["at_front"]
        return queue.create_job(**options)

    queue.enqueue_job = deferring_one("enqueue_job")
    queue.schedule_job = deferring_one("schedule_job")
    queue.enqueue_many = enqueue_many
    # A job that runs inline has its own enqueues wait for its own commit.
    queue.run_job = enqueueing(at_once=False)(unpatched(queue, "run_job"))


def _timing(enqueue: SourceEnqueue) -> Timing:
    options = enqueue.options
    if "pipeline" in options:
        return Timing(doubt="It is safe if its pipeline is executed after the commit.")
    is_scheduled = enqueue.route.endswith(("_at", "_in", "_many", "_job"))
    if not enqueue.route.startswith("django_rq") or is_scheduled:
        return AT_ONCE
    chosen = [options[key] for key in ("commit_mode", "autocommit") if key in options]
    if modes := chosen or [*enqueue.setting("COMMIT_MODE"), *enqueue.setting("AUTOCOMMIT")]:
        return AT_ONCE if modes[0] in ("auto", True) else WITH_THE_COMMIT
    if version := enqueue.version("django-rq"):
        return AT_ONCE if version < (4,) else WITH_THE_COMMIT
    return Timing(
        doubt="django-rq waits for the commit from version 4 on, and no version is pinned."
    )


LIBRARY = QueueLibrary(
    NAME,
    probes={"rq": Lazy(f"{__name__}.probe")},
    source=InSource(
        "rq",
        packages="(django_)?rq",
        enqueues=[
            rf"{_RQ}(Queue|DjangoRQ|get_queue)\(\)\.(enqueue(_(call|at|in|many|job))?|schedule_job)",
            rf"{_RQ}job{DECORATED}\.(delay|enqueue)",
            r"django_rq\.(queues\.)?enqueue",
        ],
        looks_like=r"(queue|\bq)(\(\))?\.enqueue(_(call|at|in|many))?$|\.delay$",
        timing=_timing,
        settings=["COMMIT_MODE", "AUTOCOMMIT"],
    ),
    client=LibraryClass("rq", "Queue", "an RQ queue"),
    defer=_defer,
    relay=Lazy(f"{__name__}.relay", "RQTarget"),
    codec=pickled,
)
