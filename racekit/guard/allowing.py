"""`racekit.allow()`. It may stand in production code, so it imports next to nothing."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from racekit.guard.settings import Allowance

allowances: ContextVar[tuple[Allowance, ...]] = ContextVar("racekit_allowances", default=())


@contextmanager
def allow(reason: str, *, job: str | None = None) -> Iterator[None]:
    """Mark enqueues in this block, or only those of one job, as intended. Also a decorator."""
    token = allowances.set((*allowances.get(), Allowance(reason, job)))
    try:
        yield
    finally:
        allowances.reset(token)
