"""django-rq publishes through RQ, whose probe lies below its deferral. This is for its mocks."""

from __future__ import annotations

import sys
from typing import Any

from racekit.probes.patches import Patches
from racekit.probes.queues import meanings, rq_calls
from racekit.probes.queues.meanings import Builder, Enqueue, Unbuilt


def attach(patches: Patches) -> None:
    queues = sys.modules["django_rq.queues"]

    def get_queue(*_: Any, commit_mode: Any = None, autocommit: Any = None, **__: Any) -> Unbuilt:
        return Unbuilt(queues.DjangoRQ, _commit_mode=commit_mode or autocommit)

    meanings.declare(
        patches,
        queues.DjangoRQ,
        {
            "enqueue": Enqueue(rq_calls.enqueue, _defers),
            "enqueue_call": Enqueue(rq_calls.enqueue_call, _defers),
            "original_enqueue_call": Enqueue(rq_calls.enqueue_call),
        },
    )
    meanings.declare_function(patches, queues.get_queue, Builder(get_queue))
    on_default_queue = Enqueue(rq_calls.enqueue, _defers).bind(get_queue())
    meanings.declare_function(patches, queues.enqueue, on_default_queue)


def _defers(queue: Any, /, *_: Any, **__: Any) -> bool:
    # Before version 4 the mode was a boolean, `autocommit`.
    mode = getattr(queue, "_commit_mode", getattr(queue, "_autocommit", None))
    if mode is None:
        mode = sys.modules["django_rq.queues"].get_commit_mode()
    if mode == "on_db_commit":
        return bool(sys.modules["django.db"].connection.in_atomic_block)
    return mode in ("request_finished", False)
