"""`racekit.no_enqueue_in_transaction()`, for any code."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from racekit.guard.guard import Guard
from racekit.guard.results import Results
from racekit.reports import guard_text

_guards: list[Guard] = []
"""The guard of the test run, or the one that the open blocks share. Once for each user."""
_lock = threading.Lock()
_attachment = ExitStack()


class UnsafeEnqueueError(AssertionError):
    """A job was published inside a transaction that writes."""


@contextmanager
def activated(guard: Guard) -> Iterator[None]:
    """Have blocks use the guard of this test run, with its settings and markers."""
    _guards.append(guard)
    try:
        yield
    finally:
        _guards.remove(guard)


@contextmanager
def _shared_guard() -> Iterator[Guard]:
    """Without a test run's guard, the first block attaches one and the last detaches it."""
    with _lock:
        if not _guards:
            guard = Guard(Path.cwd())
            _attachment.enter_context(guard.attached())
        else:
            guard = _guards[-1]
        _guards.append(guard)
    try:
        yield guard
    finally:
        with _lock:
            _guards.remove(guard)
            if not _guards:
                _attachment.close()


@contextmanager
def no_enqueue_in_transaction() -> Iterator[Results]:
    """Apply the rule to a block, and raise at its end. Transactions already open are ignored."""
    results = Results()
    with _shared_guard() as guard:
        guard.require_every_enqueue_seen()
        with guard.block(results):
            yield results
    if unsafe := results.unallowed:
        raise UnsafeEnqueueError(guard_text.failure(unsafe, guard.project))
