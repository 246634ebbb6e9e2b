"""Adds jobs on the caller's connection, so that they commit with the caller's writes."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from racekit.fixes.queue import clients
from racekit.probes.publications import Publication, publishing

DEFAULT_QUEUE = "default"
LONGEST_NAME = 500

_ENQUEUE = (
    "SELECT racekit_enqueue(%s, %s, CAST(CAST(%s AS text) AS json), CAST(%s AS timestamptz), %s)"
)


def enqueue(
    using: Any,
    task: str,
    payload: object = None,
    *,
    queue: str = DEFAULT_QUEUE,
    run_at: datetime | None = None,
    key: str | None = None,
) -> int:
    """Add a job, and return its id.

    `using` is a psycopg or psycopg2 connection, a SQLAlchemy session or connection, or a Django
    alias. If a job with the same `key` is waiting in the queue, that one is kept instead.
    """
    with _adding(queue, task, [payload], run_at, key) as params:
        return int(clients.value(using, _ENQUEUE, params)[0])


def enqueue_many(
    using: Any,
    task: str,
    payloads: Iterable[object],
    *,
    queue: str = DEFAULT_QUEUE,
    run_at: datetime | None = None,
) -> list[int]:
    """Add a job for each payload, in one statement."""
    with _adding(queue, task, _listed(payloads), run_at, None) as params:
        return clients.value(using, _ENQUEUE, params) or []


async def aenqueue(
    using: Any,
    task: str,
    payload: object = None,
    *,
    queue: str = DEFAULT_QUEUE,
    run_at: datetime | None = None,
    key: str | None = None,
) -> int:
    """`enqueue` for async psycopg, asyncpg, async SQLAlchemy and Django."""
    with _adding(queue, task, [payload], run_at, key) as params:
        return int((await clients.avalue(using, _ENQUEUE, params))[0])


async def aenqueue_many(
    using: Any,
    task: str,
    payloads: Iterable[object],
    *,
    queue: str = DEFAULT_QUEUE,
    run_at: datetime | None = None,
) -> list[int]:
    with _adding(queue, task, _listed(payloads), run_at, None) as params:
        return await clients.avalue(using, _ENQUEUE, params) or []


def _listed(payloads: Iterable[object]) -> list[object]:
    # Either would quietly become a job for each character or key.
    if isinstance(payloads, str | bytes | dict):
        raise TypeError(f"payloads must be a list of payloads, not one {type(payloads).__name__}")
    return list(payloads)


@contextmanager
def _adding(
    queue: str, task: str, payloads: list[object], run_at: datetime | None, key: str | None
) -> Iterator[list[object]]:
    """Checks everything first: an error from the server would abort the caller's transaction."""
    for what, name in (("task", task), ("queue", queue), ("key", "-" if key is None else key)):
        if not isinstance(name, str) or not 0 < len(name.encode()) <= LONGEST_NAME or "\0" in name:
            raise ValueError(f"{what} must be text of 1 to {LONGEST_NAME} bytes, not {name!r:.60}")
    if run_at is not None and (not isinstance(run_at, datetime) or run_at.utcoffset() is None):
        raise ValueError("run_at must be a datetime with a time zone, such as datetime.now(UTC)")
    encoded = json.dumps(payloads, allow_nan=False, separators=(",", ":"))
    # So that the guard can tell whether this connection is the one with the writes.
    with publishing(Publication("racekit", task, payloads[:1], stored_by="statement")):
        yield [queue, task, encoded, run_at, key]
