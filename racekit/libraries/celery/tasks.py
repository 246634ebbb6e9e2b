"""Celery's tasks, with a broker or in eager mode."""

from __future__ import annotations

import sys
from contextlib import ExitStack
from typing import Any

from celery import signals
from celery.app.task import Task

from racekit.libraries.celery import NAME, canvas, described, waits_for_commit
from racekit.probes import units
from racekit.probes.enqueues import call_registry
from racekit.probes.enqueues.call_registry import EnqueueMethod
from racekit.probes.enqueues.wrapping import observe, or_blind_spot, running
from racekit.probes.patches import Patches
from racekit.probes.publications import Publication, in_progress

_running: dict[int, tuple[ExitStack, units.Unit | None]] = {}


def attach(patches: Patches) -> None:
    observe(patches, Task, "apply_async", _apply_async, lambda result: result.id)
    call_registry.declare(
        patches,
        Task,
        {
            "delay": EnqueueMethod(_delay, waits_for_commit),
            "apply_async": EnqueueMethod(_apply_async, waits_for_commit),
        },
    )
    call_registry.declare(patches, Task, canvas.TASK_BUILDERS)
    # A worker builds its tracers once, perhaps before this runs. They still send the signals.
    patches.connect(signals.task_prerun, _start)
    patches.connect(signals.task_postrun, _finish)


def _delay(task: Any, /, *args: Any, **kwargs: Any) -> Publication | None:
    return described(task.name, task, args, kwargs, {})


def _apply_async(
    task: Any, /, args: Any = None, kwargs: Any = None, *_: Any, **options: Any
) -> Publication | None:
    return described(task.name, task, args, kwargs, options)


def _start(task: Any = None, task_id: Any = None, **sent: Any) -> None:
    with or_blind_spot("a run of a Celery task that could not be described"):
        request, enqueued = task.request, in_progress()
        # An explicit apply() is part of its caller's work, in production too.
        if request.is_eager and not (enqueued and enqueued.category == "job"):
            return
        started = described(task.name, task, sent["args"], sent["kwargs"], {})
        started = started or Publication(NAME, task.name, task=task)
        started.job_id = task_id
        stack = ExitStack()
        unit = stack.enter_context(running(started, (request.retries or 0) + 1))
        _running[id(request)] = stack, unit


def _finish(task: Any = None, retval: Any = None, state: Any = None, **_: Any) -> None:
    if entry := _running.pop(id(getattr(task, "request", None)), None):
        stack, unit = entry
        # There is no state when the exception is on its way to an eager caller.
        error = sys.exception() if state is None else retval
        if state != "SUCCESS" and type(error).__name__ == "ExceptionWithTraceback":
            error = retval.exc
        if unit and state != "SUCCESS" and isinstance(error, BaseException):
            unit.error = error
        stack.close()
