"""One switch that holds every enqueue of a queue client until the commit."""

from __future__ import annotations

import sys
from collections.abc import Collection
from typing import TypeVar

from racekit.deferral import deferrable, tracking
from racekit.deferral.publishers import publishes_when_called
from racekit.deferral.switch import Switch
from racekit.probes.queues import deferring

Client = TypeVar("Client")


def defer_enqueues(client: Client, *, immediate: Collection[str] = ()) -> Client:
    """Switch deferral on for a Celery app, an RQ queue, a Dramatiq broker or a Huey.

    For a function whose first argument names the job, use the function that is returned. Jobs
    whose names are in `immediate` are never deferred. This also calls `racekit.install()`.
    """
    tracking.install()
    exempt = {immediate} if isinstance(immediate, str) else set(immediate)
    if not all(isinstance(name, str) for name in exempt):
        raise TypeError('immediate needs the jobs\' names, as in immediate=["shop.send_alert"]')
    switch = Switch(exempt)
    for (module, name), defer in deferrable.CLIENTS.items():
        if isinstance(client, getattr(sys.modules.get(module), name, ())):
            defer(client, switch)
            deferring.declare(client, switch.would_hold)
            return client
    if not publishes_when_called(client):
        raise TypeError(
            "defer_enqueues needs a Celery app, an RQ queue, a Dramatiq broker, a Huey or a "
            f"function, not {client!r:.60}"
        )
    return deferrable.defer_function(client, switch)  # type: ignore[return-value]
