"""Adds jobs on the caller's connection, so that they commit with the caller's writes."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from racekit.deferral import clients
from racekit.probes.publications import Publication, publishing
from racekit.queue import schema
from racekit.queue.job import DEFAULT_QUEUE, require_name

_ENQUEUE = (
    "SELECT racekit_enqueue(%s, %s, CAST(CAST(%s AS text) AS json), CAST(%s AS timestamptz), %s)"
)


async def aenqueue(
    using: Any,
    task: str,
    payload: object = None,
    *,
    queue: str = DEFAULT_QUEUE,
    run_at: datetime | None = None,
    key: str | None = None,
) -> int:
    """Add a job, and return its id.

    `using` is a connection, a SQLAlchemy session or a Django alias. If a job with the same `key`
    is waiting in the queue, that one is kept instead.
    """
    (job_id,) = await _add(using, queue, task, [payload], run_at, key)
    return job_id


async def aenqueue_many(
    using: Any,
    task: str,
    payloads: Iterable[object],
    *,
    queue: str = DEFAULT_QUEUE,
    run_at: datetime | None = None,
) -> list[int]:
    """Add a job for each payload, in one statement."""
    # Each would quietly become a job for each character or key.
    if isinstance(payloads, str | bytes | Mapping):
        raise TypeError(f"payloads must be a list of payloads, not one {type(payloads).__name__}")
    return await _add(using, queue, task, list(payloads), run_at, None)


enqueue = clients.blocking(aenqueue)
enqueue_many = clients.blocking(aenqueue_many)


async def _add(
    using: Any,
    queue: str,
    task: str,
    payloads: list[object],
    run_at: datetime | None,
    key: str | None,
) -> list[int]:
    """Checks everything first: an error from the server would abort the caller's transaction."""
    require_name("task", task)
    require_name("queue", queue)
    if key is not None:
        require_name("key", key)
    if run_at is not None and (not isinstance(run_at, datetime) or run_at.utcoffset() is None):
        raise ValueError("run_at must be a datetime with a time zone, such as datetime.now(UTC)")
    encoded = json.dumps(payloads, allow_nan=False, separators=(",", ":"))
    # So that the guard can tell whether this connection is the one with the writes.
    publication = Publication("racekit", task, payloads[:1], stored_by="statement")
    with clients.explaining(schema.NOT_INSTALLED), publishing(publication):
        return await clients.avalue(using, _ENQUEUE, [queue, task, encoded, run_at, key]) or []
