"""Celery's jobs and its app. Its other modules are each loaded when they are first needed."""

from __future__ import annotations

import importlib
import json
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from racekit.durations import seconds_until
from racekit.libraries.base import (
    AT_ONCE,
    DECORATED,
    WITH_THE_COMMIT,
    InSource,
    LibraryClass,
    QueueLibrary,
    SourceEnqueue,
    Timing,
    pickled,
)
from racekit.probes import units
from racekit.probes.enqueues import call_registry
from racekit.probes.enqueues.call_registry import BuilderMethod
from racekit.probes.enqueues.wrapping import observe
from racekit.probes.patches import Patches
from racekit.probes.publications import Publication
from racekit.probes.registry import Lazy

NAME = "Celery"
_APP = r"celery\.(\w+\.)*(Celery\(\)|current_app)"
_CANVAS = r"celery\.(canvas\.)?(chain|group|chord)\(\)"
_TASK = (
    rf"(({_APP}\.(task|register_task)|celery\.(app\.)?shared_task){DECORATED}"
    rf"|({_APP}|celery(\.\w+)*)\.(Task|[sS]ignature|subtask)\(\)|{_APP}\.tasks\[\]|{_CANVAS})"
    r"(\.(s|si|signature|subtask|chunks|group|map|starmap|set|clone|on_error)\(\))*"
)
# These tell Celery's `apply_async` from that of a process pool.
_OPTIONS = frozenset(
    {"kwargs", "countdown", "eta", "expires", "headers", "link", "link_error", "priority", "queue"}
)

_MAPS = ("celery.map", "celery.starmap")


def _body(job: Publication) -> Any:
    # Calling the task itself sets up the request that a bound task expects.
    return job.task if job.function else None


def _codec(job: Publication) -> Any:
    if getattr(job.task, "serializer", None) == "pickle":
        return pickled(job)
    return sys.modules.get("kombu.utils.json", json)


def _settings() -> Iterator[tuple[str, object]]:
    state = sys.modules.get("celery._state")
    if state and (app := state._tls.current_app or state.default_app):
        yield "celery.task_always_eager", app.conf.task_always_eager


def described(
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
        delay=seconds_until(options.get("countdown") or options.get("eta")),
    )


def described_message(app: Any, name: str, built: Any) -> Publication | None:
    """For a message that `send_task` has built, in either of Celery's protocols."""
    if isinstance(built.body, dict):
        about, args, kwargs = built.body, built.body["args"], built.body["kwargs"]
    else:
        about, (args, kwargs, _) = built.headers, built.body
    # `app.tasks` would finalize the app.
    task = getattr(app, "_tasks", {}).get(name)
    return described(name, task, args, kwargs, {"task_id": about["id"], "eta": about["eta"]}, app)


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


def _attach_to_proxies(patches: Patches) -> None:
    """Celery hands out proxies for its tasks and for the current app."""
    local = sys.modules["celery.local"]
    for proxy in (local.Proxy, local.PromiseProxy):
        call_registry.declare_proxy(patches, proxy, lambda each: each._get_current_object())


def _attach_to_app(patches: Patches) -> None:
    """Observes `send_task`, whose task this process need not have."""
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
    return described(name, task, args, kwargs, {**options, "countdown": countdown, "eta": eta}, app)


def _timing(enqueue: SourceEnqueue) -> Timing:
    return WITH_THE_COMMIT if enqueue.route.endswith("_on_commit") else AT_ONCE


LIBRARY = QueueLibrary(
    NAME,
    # Celery's modules import each other, so no one of them is sure to be complete last.
    probes={
        "celery.local": _attach_to_proxies,
        "celery.app.task": Lazy(f"{__name__}.tasks"),
        "celery.app.base": _attach_to_app,
        "celery.canvas": Lazy(f"{__name__}.canvas"),
    },
    source=InSource(
        "celery",
        enqueues=[rf"{_TASK}\.(delay|apply_async)(_on_commit)?", rf"{_APP}\.send_task"],
        callable_jobs=_CANVAS,
        unmistakable=["delay_on_commit", "apply_async_on_commit"],
        telltale_keywords={"apply_async": _OPTIONS},
        looks_like=r"\.delay$|(?<!pool)\.apply_async$|(app|celery)\.send_task$",
        timing=_timing,
        settings=["task_cls"],
    ),
    client=LibraryClass("celery", "Celery", "a Celery app"),
    task=LibraryClass("celery.app.task", "Task"),
    defer=Lazy(f"{__name__}.defer", "defer"),
    relay=Lazy(f"{__name__}.relay", "CeleryTarget"),
    body=_body,
    codec=_codec,
    # Celery retries only by raising Retry, so any other exception is the job's last word.
    outcomes={"Ignore": "done", "Reject": "failed", "BaseException": "raised"},
    settings=_settings,
)
