"""Holds a Dramatiq broker's enqueues until the commit."""

from __future__ import annotations

import functools
from typing import Any

from racekit.libraries.base.deferring import Deferrer, frozen, unpatched


def defer(broker: Any, deferrer: Deferrer) -> None:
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
