"""Celery. Its other modules are each loaded when they are first needed."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from typing import Any

from racekit.libraries.base import DECORATED, InSource, LibraryClass, QueueLibrary, pickled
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


LIBRARY = QueueLibrary(
    NAME,
    # Celery's modules import each other, so no one of them is sure to be complete last.
    probes={
        "celery.local": Lazy(f"{__name__}.jobs", "attach_to_proxies"),
        "celery.app.task": Lazy(f"{__name__}.tasks"),
        "celery.app.base": Lazy(f"{__name__}.jobs"),
        "celery.canvas": Lazy(f"{__name__}.canvas"),
    },
    source=InSource(
        "celery",
        markers=[".delay", ".apply_async", ".send_task", "from celery"],
        enqueues=[rf"{_TASK}\.(delay|apply_async)(_on_commit)?", rf"{_APP}\.send_task"],
        callable_jobs=_CANVAS,
        unmistakable=["delay_on_commit", "apply_async_on_commit"],
        telltale_keywords={"apply_async": _OPTIONS},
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
