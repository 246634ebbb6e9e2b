"""Dramatiq. Its other modules are each loaded when they are first needed."""

from __future__ import annotations

import functools
from typing import Any

from racekit.libraries.base import (
    DECORATED,
    Deferrer,
    InSource,
    LibraryClass,
    QueueLibrary,
    frozen,
    unpatched,
)
from racekit.probes.registry import Lazy

NAME = "Dramatiq"
_DRAMATIQ = r"dramatiq\.(\w+\.)*"


def _defer(broker: Any, deferrer: Deferrer) -> None:
    real = unpatched(broker, "enqueue")

    def enqueue(message: Any, *, delay: Any = None) -> object:
        # The worker has dropped the old message, and the failure usually brings a rollback.
        if message.options.get("retries") or not (
            commit := deferrer.commit_for(message.actor_name)
        ):
            return real(message, delay=delay)
        message.encode()
        if not isinstance(delay, int | float | None):
            raise TypeError(f"delay is a number of milliseconds, not {type(delay).__name__}")
        publish = functools.partial(real, frozen(message), delay=delay)
        deferrer.hold(commit, message.actor_name, publish)
        return message

    broker.enqueue = enqueue


LIBRARY = QueueLibrary(
    NAME,
    probes={"dramatiq": Lazy(f"{__name__}.probe")},
    source=InSource(
        "dramatiq",
        enqueues=[
            rf"{_DRAMATIQ}(actor{DECORATED}|(Generic)?Actor(\(\))?)\.send(_with_options)?",
            rf"{_DRAMATIQ}(pipeline|group)\(\)\.run",
            rf"{_DRAMATIQ}(\w*Broker|get_broker)\(\)\.enqueue",
        ],
        unmistakable=["send_with_options"],
        looks_like=r"(actor|task|job)\.send$",
    ),
    client=LibraryClass("dramatiq", "Broker", "a Dramatiq broker"),
    task=LibraryClass("dramatiq", "Actor"),
    defer=_defer,
    relay=Lazy(f"{__name__}.relay", "DramatiqTarget"),
)
