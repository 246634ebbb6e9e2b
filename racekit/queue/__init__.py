"""The PostgreSQL queue and the outbox. Only `Worker` and `install` need psycopg 3."""

from __future__ import annotations

from typing import TYPE_CHECKING

from racekit.queue.job import Job
from racekit.queue.outbox import relay_to
from racekit.queue.producing import aenqueue, aenqueue_many, enqueue, enqueue_many
from racekit.queue.receiving import afirst_delivery, first_delivery
from racekit.queue.schema import install, schema_sql

if TYPE_CHECKING:
    from racekit.queue.worker import Worker

__all__ = [
    "Job",
    "Worker",
    "aenqueue",
    "aenqueue_many",
    "afirst_delivery",
    "enqueue",
    "enqueue_many",
    "first_delivery",
    "install",
    "relay_to",
    "schema_sql",
]


def __getattr__(name: str) -> object:
    # Django switches to psycopg 3 once it is installed, so producers must not need it.
    if name == "Worker":
        from racekit.queue.worker import Worker

        return Worker
    raise AttributeError(f"module 'racekit.queue' has no attribute {name!r}")
