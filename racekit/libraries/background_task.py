"""django-background-tasks. A job is a row, which commits with the writes on its own alias."""

from __future__ import annotations

import sys
from contextvars import ContextVar
from functools import wraps
from typing import Any

from racekit.libraries.base import DECORATED, WITH_THE_COMMIT, InSource, QueueLibrary
from racekit.probes.enqueues.tables import on_django_alias
from racekit.probes.enqueues.wrapping import observe, running
from racekit.probes.patches import Function, Patches
from racekit.probes.publications import Publication

NAME = "django-background-tasks"
_OPTIONS = {
    *("schedule", "priority", "queue", "verbose_name", "creator", "repeat", "repeat_until"),
    "remove_existing_tasks",
}

_starting: ContextVar[Any] = ContextVar("racekit_background_task", default=None)


def attach(patches: Patches) -> None:
    tasks = sys.modules["background_task.tasks"]
    # A project may have an app of its own by this name.
    if not hasattr(tasks, "TaskProxy"):
        return
    observe(patches, tasks.TaskProxy, "__call__", _schedule, lambda row: row and row.pk)
    # The runner reads the row's arguments, calls `task_function`, and catches what that raises.
    patches.wrap(tasks.Task, "params", _noting_row)
    patches.set(tasks.TaskProxy, "task_function", property(_function, _set_function))


def _described(proxy: Any, args: Any, kwargs: Any) -> Publication:
    return Publication(NAME, proxy.name, args, kwargs, vars(proxy)["task_function"], proxy)


def _schedule(proxy: Any, /, *args: Any, **kwargs: Any) -> Publication:
    from django.db import router

    job = _described(proxy, args, {k: v for k, v in kwargs.items() if k not in _OPTIONS})
    job.delayed = bool(kwargs.get("schedule") or proxy.schedule._run_at)
    alias = router.db_for_write(sys.modules["background_task.tasks"].Task)
    # A job that is found waiting already is only read.
    job.stored_by, job.would_use = "statement", on_django_alias(alias)
    return job


def _noting_row(original: Function) -> Function:
    def params(row: Any) -> Any:
        _starting.set((row.pk, row.attempts + 1))
        return original(row)

    return params


def _set_function(proxy: Any, function: Function) -> None:
    vars(proxy)["task_function"] = function


def _function(proxy: Any) -> Any:
    body = vars(proxy)["task_function"]
    if body is None or sys._getframe(1).f_code.co_name != "bg_runner":
        return body
    _starting.set(None)

    @wraps(body)
    def run(*args: Any, **kwargs: Any) -> Any:
        job = _described(proxy, args, kwargs)
        row, attempt = _starting.get() or (None, 1)
        job.job_id = row and str(row)
        with running(job, attempt):
            return body(*args, **kwargs)

    return run


LIBRARY = QueueLibrary(
    NAME,
    probes={"background_task.tasks": attach},
    source=InSource(
        "background_task",
        enqueues=[],
        callable_jobs=rf"background_task\.(tasks\.tasks\.)?background{DECORATED}",
        timing=lambda enqueue: WITH_THE_COMMIT,
    ),
)
