"""Describes one Celery job."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from racekit.probes import units
from racekit.probes.publications import Publication

LIBRARY = "Celery"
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
        LIBRARY,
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
