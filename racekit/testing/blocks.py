"""`racekit.no_enqueue_in_transaction()`, for any code."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from racekit.guard.guard import Guard
from racekit.guard.results import Results
from racekit.reports import guard_text

active: list[Guard] = []
"""The guard of the test run, if there is one: levels can carry only one guard's notes."""


class UnsafeEnqueueError(AssertionError):
    """A job was published inside a transaction that writes."""


@contextmanager
def activated(guard: Guard) -> Iterator[None]:
    active.append(guard)
    try:
        yield
    finally:
        active.remove(guard)


@contextmanager
def no_enqueue_in_transaction() -> Iterator[Results]:
    """Apply the rule to a block, and raise at its end. Transactions already open are ignored."""
    results = Results()
    with ExitStack() as stack:
        guard = active[-1] if active else Guard(Path.cwd())
        if not active:
            stack.enter_context(guard.attached())
            stack.enter_context(activated(guard))
        guard.require_every_enqueue_seen()
        with guard.diverting(results), guard.watching("test"):
            yield results
    if unsafe := results.unallowed:
        raise UnsafeEnqueueError(guard_text.failure(unsafe, guard.project))
