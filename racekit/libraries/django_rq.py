"""django-rq publishes through RQ, whose probe lies below its deferral. This is for its mocks."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

from racekit.libraries.base import QueueLibrary
from racekit.probes.enqueues import call_registry
from racekit.probes.enqueues.call_registry import BuilderMethod, EnqueueMethod, Unbuilt
from racekit.probes.patches import Patches


def attach(patches: Patches) -> None:
    from racekit.libraries.rq import probe

    queues = sys.modules["django_rq.queues"]

    def get_queue(*_: Any, commit_mode: Any = None, autocommit: Any = None, **__: Any) -> Unbuilt:
        return Unbuilt(queues.DjangoRQ, _commit_mode=commit_mode or autocommit)

    call_registry.declare(
        patches,
        queues.DjangoRQ,
        {
            "enqueue": EnqueueMethod(probe.enqueue, _defers),
            "enqueue_call": EnqueueMethod(probe.enqueue_call, _defers),
            "original_enqueue_call": EnqueueMethod(probe.enqueue_call),
        },
    )
    call_registry.declare_function(patches, queues.get_queue, BuilderMethod(get_queue))
    on_default_queue = EnqueueMethod(probe.enqueue, _defers).bind(get_queue())
    call_registry.declare_function(patches, queues.enqueue, on_default_queue)


def _defers(queue: Any, /, *_: Any, **__: Any) -> bool:
    # Before version 4 the mode was a boolean, `autocommit`.
    mode = getattr(queue, "_commit_mode", getattr(queue, "_autocommit", None))
    if mode is None:
        mode = sys.modules["django_rq.queues"].get_commit_mode()
    if mode == "on_db_commit":
        return bool(sys.modules["django.db"].connection.in_atomic_block)
    return mode in ("request_finished", False)


def _settings() -> Iterator[tuple[str, object]]:
    queues = sys.modules.get("django_rq.queues")
    if queues and sys.modules["django.conf"].settings.configured:
        yield "RQ.COMMIT_MODE", queues.get_commit_mode()


# RQ's patterns cover its calls in source.
LIBRARY = QueueLibrary("django-rq", probes={"django_rq.queues": attach}, settings=_settings)
