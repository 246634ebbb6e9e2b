"""Celery's `send_task`, which names a task that this process need not have."""

from __future__ import annotations

import importlib
from typing import Any

from celery.app.base import Celery

from racekit.probes.patches import Patches
from racekit.probes.publications import Publication
from racekit.probes.queues import meanings
from racekit.probes.queues.announcing import observe
from racekit.probes.queues.celery_jobs import job
from racekit.probes.queues.meanings import Builder


def attach(patches: Patches) -> None:
    observe(patches, Celery, "send_task", _send_task, lambda result: result.id)
    meanings.declare(patches, Celery, {"signature": Builder(_signature)})


def _signature(app: Any, /, *args: Any, **kwargs: Any) -> object:
    return importlib.import_module("celery.canvas").Signature(*args, **kwargs)


def _send_task(
    app: Any,
    /,
    name: str,
    args: Any = None,
    kwargs: Any = None,
    countdown: Any = None,
    eta: Any = None,
    *_: Any,
    **options: Any,
) -> Publication | None:
    # `app.tasks` would finalize the app.
    task = vars(app).get("_tasks", {}).get(name)
    return job(name, task, args, kwargs, {**options, "countdown": countdown, "eta": eta}, app)
