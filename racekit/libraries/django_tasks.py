"""django.tasks. Whether a job is a row in the caller's transaction depends on the backend."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from functools import partial
from types import SimpleNamespace
from typing import Any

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
from racekit.probes.enqueues import call_registry
from racekit.probes.enqueues.call_registry import BuilderMethod
from racekit.probes.enqueues.tables import on_django_alias
from racekit.probes.enqueues.wrapping import (
    announcing,
    describe_run,
    observe,
    observe_subclasses,
    running,
)
from racekit.probes.patches import Block, Patches
from racekit.probes.publications import Publication, in_progress

NAME = "django.tasks"
_FOR_TESTS = {"ImmediateBackend", "DummyBackend"}

# Workers announce a job with a signal, and then run it with Task.call(), as a user may too.
_starting: ContextVar[Any] = ContextVar("racekit_django_task", default=None)


def attach(patches: Patches, package: str) -> None:
    task = importlib.import_module(f"{package}.base").Task
    signals = importlib.import_module(f"{package}.signals")
    observe(patches, task, "enqueue", _enqueue, lambda result: result.id)
    observe(patches, task, "aenqueue", _enqueue, lambda result: result.id)
    backend = importlib.import_module(f"{package}.backends.base").BaseTaskBackend
    observe_subclasses(patches, backend, ["enqueue", "aenqueue"], _hand_to, lambda r: r.id)
    call_registry.declare(patches, task, {"using": BuilderMethod(task.using)})
    patches.around(task, "call", _calling)
    patches.connect(signals.task_enqueued, _enqueued)
    patches.connect(signals.task_started, _started)
    patches.connect(signals.task_finished, _finished)


def _described(backend: Any, task: Any, args: Any, kwargs: Any) -> Publication:
    publication = Publication(NAME, task.module_path, tuple(args), dict(kwargs), task.func, task)
    publication.delayed, publication.stored_by = task.run_after is not None, "write"
    publication.delay = seconds_until(task.run_after)
    publication.forwards = True
    for kind in type(backend).__mro__:
        publication.stand_in |= kind.__name__ in _FOR_TESTS
        models = sys.modules.get(f"{kind.__module__.rpartition('.')[0]}.models")
        if table := getattr(models, "DBTaskResult", None):
            alias = sys.modules["django.db"].router.db_for_write(table)
            publication.would_use = on_django_alias(alias)
    return publication


def _of_result(result: Any) -> Publication:
    publication = _described(result.task.get_backend(), result.task, result.args, result.kwargs)
    publication.job_id, publication.result = str(result.id), result
    return publication


def _waits_for_commit(backend: Any, task: Any) -> bool:
    """django-tasks did by default before 0.10, and Huey's backend can."""
    own = getattr(task, "enqueue_on_commit", None)
    return bool(getattr(backend, "enqueue_on_commit", False) if own is None else own)


def _enqueue(task: Any, /, *args: Any, **kwargs: Any) -> Publication | None:
    return _hand_to(task.get_backend(), task, args, kwargs)


def _hand_to(backend: Any, /, task: Any, args: Any, kwargs: Any) -> Publication | None:
    if _waits_for_commit(backend, task) and sys.modules["django.db"].connection.in_atomic_block:
        return None
    return _described(backend, task, args, kwargs)


def _released(result: Any) -> Publication | None:
    backend = result.task.get_backend()
    has_own_probe = type(backend).__name__ in ("HueyBackend", "RQBackend")
    waited = _waits_for_commit(backend, result.task)
    return _of_result(result) if waited and not has_own_probe else None


def _enqueued(task_result: Any = None, **_: Any) -> None:
    if in_progress() is None:
        with announcing(describe_run(_released, task_result)):
            pass


def _started(task_result: Any = None, **_: Any) -> None:
    _starting.set(task_result)


def _finished(**_: Any) -> None:
    _starting.set(None)


def _calling(*_: Any, **__: Any) -> Block:
    result, unit = _starting.get(), units.entered()
    _starting.set(None)
    job = None if result is None else describe_run(_of_result, result)
    if job and unit and unit.job and unit.job.job_id == job.job_id:
        job = None  # The backend's own library has reported it.
    return running(job, max(getattr(result, "attempts", 1), 1))


def _context(job: Publication) -> list[object]:
    if not getattr(job.task, "takes_context", False):
        return []
    from uuid import uuid4

    result = SimpleNamespace(
        id=str(uuid4()), task=job.task, args=list(job.args), kwargs=dict(job.kwargs), attempts=1
    )
    return [SimpleNamespace(task_result=result, attempt=1)]


def _settings() -> Iterator[tuple[str, object]]:
    conf = sys.modules.get("django.conf")
    if conf and conf.settings.configured:
        for alias, options in getattr(conf.settings, "TASKS", {}).items():
            if "ENQUEUE_ON_COMMIT" in options:
                yield f"TASKS.{alias}.ENQUEUE_ON_COMMIT", options["ENQUEUE_ON_COMMIT"]


def _timing(enqueue: SourceEnqueue) -> Timing:
    chosen = enqueue.options.get("enqueue_on_commit")
    asked = enqueue.setting("ENQUEUE_ON_COMMIT") if chosen is None else [chosen]
    # django-tasks waited by default until 0.10, which dropped the option.
    version = enqueue.version("django-tasks") if enqueue.route.startswith("django_") else None
    if all(asked) and (asked or (version and version < (0, 10))):
        return WITH_THE_COMMIT
    backends = [str(each) for each in enqueue.setting("BACKEND") if "task" in str(each)]
    if "backend" in enqueue.options and len(backends) > 1:
        backends = [str(enqueue.options["backend"])]
    return WITH_THE_COMMIT if any("database" in b.lower() for b in backends) else AT_ONCE


LIBRARY = QueueLibrary(
    NAME,
    # django_tasks is the same library, for Django before version 6.
    probes={name: partial(attach, package=name) for name in ("django.tasks", "django_tasks")},
    source=InSource(
        "tasks",
        packages="django[._]tasks",
        enqueues=[
            rf"django[._]tasks\.(base\.)?(task{DECORATED}|Task\(\))(\.using\(\))*\.a?enqueue"
        ],
        timing=_timing,
        settings=["BACKEND", "ENQUEUE_ON_COMMIT"],
    ),
    context=_context,
    settings=_settings,
)
