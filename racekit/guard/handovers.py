"""Follows work that is handed over inside the process."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from racekit.guard.watcher import GuardWatcher


@contextmanager
def following(watcher: GuardWatcher) -> Iterator[None]:
    yield
