"""Names what leaves a transaction by a way that racekit does not judge."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from racekit.guard.watcher import GuardWatcher


@contextmanager
def naming(watcher: GuardWatcher) -> Iterator[None]:
    yield
