"""Describes one Celery job, and observes `send_task`, whose task this process need not have."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Mapping
from typing import Any

from racekit.libraries.celery import NAME
from racekit.probes import units
from racekit.probes.enqueues import call_registry
from racekit.probes.enqueues.call_registry import BuilderMethod
from racekit.probes.enqueues.wrapping import observe
from racekit.probes.patches import Patches
from racekit.probes.publications import Publication

_MAPS = ("celery.map", "celery.starmap")


def job(
    name: str, task: Any, args: Any, kwargs: Any, options: Mapping[str, Any], app: Any = None
) -> Publication | None:
    if name == "celery.chord_unlock" or _is_own_retry(options):
        return None
    if name in _MAPS:
        mapped = kwargs["task"]
        name, task, kwargs = mapped["task"], getattr(mapped, "_type", None), None
    return Publication(
        NAME,
        str(name),
        tuple(args) if isinstance(args, tuple | list) else (),
        dict(kwargs) if isinstance(kwargs, dict) else {},
        function=getattr(task, "run", None),
        task=task,
        client=app or getattr(task, "_app", None),
        job_id=str(options["task_id"]) if options.get("task_id") else None,
        delayed=bool(options.get("countdown") or options.get("eta")),
    )


def message(app: Any, name: str, built: Any) -> Publication | None:
    """For a message that `send_task` has built, in either of Celery's protocols."""
    if isinstance(built.body, dict):
        about, args, kwargs = built.body, built.body["args"], built.body["kwargs"]
    else:
        about, (args, kwargs, _) = built.headers, built.body
    # `app.tasks` would finalize the app.
    task = getattr(app, "_tasks", {}).get(name)
    return job(name, task, args, kwargs, {"task_id": about["id"], "eta": about["eta"]}, app)


def waits_for_commit(task: Any, /, *_: Any, **__: Any) -> bool:
    """Projects often override `apply_async` in a base class, to hand it to `on_commit`."""
    overrides = (
        vars(base).get(name)
        for base in type(task).__mro__
        if base.__module__ != "celery.app.task"
        for name in ("delay", "apply_async")
    )
    names = (getattr(getattr(f, "__code__", None), "co_names", ()) for f in overrides)
    return any(name.endswith(("on_commit", "after_commit")) for used in names for name in used)


def _is_own_retry(options: Mapping[str, Any]) -> bool:
    unit = units.entered()
    running = unit.job if unit else None
    return bool(options.get("retries") and running and running.job_id == options.get("task_id"))


def attach_to_proxies(patches: Patches) -> None:
    """Celery hands out proxies for its tasks and for the current app."""
    local = sys.modules["celery.local"]
    for proxy in (local.Proxy, local.PromiseProxy):
        call_registry.declare_proxy(patches, proxy, lambda each: each._get_current_object())


def attach(patches: Patches) -> None:
    from celery.app.base import Celery

    observe(patches, Celery, "send_task", _send_task, lambda result: result.id)
    call_registry.declare(patches, Celery, {"signature": BuilderMethod(_signature)})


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
