"""How many unsafe jobs may be logged, and the counts of those that were not and of safe ones."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Hashable
from time import monotonic

from racekit.recorder.log import Log, Process

_MINUTE = 60.0


class _Tally:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.since = monotonic()
        self.logged: Counter[Hashable] = Counter()
        self.dropped = self.reported = 0
        self.safe = self.safe_reported = 0


class Limit:
    """Each line that enqueues has a share of its own, so that a busy one hides no other."""

    def __init__(self, log: Log, per_minute: int) -> None:
        self._log, self._per_minute = log, per_minute
        self._tallies: dict[Process, _Tally] = {}

    def admit(self, site: Hashable, jobs: int) -> int:
        """How many of these jobs to log."""
        self.tick()
        tally = self._tally()
        with tally.lock:
            admitted = min(jobs, self._per_minute - tally.logged[site])
            tally.logged[site] += admitted
        self.drop(jobs - admitted)
        return admitted

    def pass_safe(self, jobs: int) -> None:
        """Count safe jobs, which tells a mended application from one that is not recording."""
        tally = self._tally()
        with tally.lock:
            tally.safe += jobs
        if tally.safe >= 2 * tally.safe_reported:
            self.report()
        else:
            self.tick()

    def drop(self, jobs: int) -> None:
        tally = self._tally()
        with tally.lock:
            tally.dropped += jobs
        # A process can die without warning, so the total is also told whenever it has doubled.
        if tally.dropped >= 2 * tally.reported:
            self.report()

    def tick(self) -> None:
        tally, now = self._tally(), monotonic()
        if now - tally.since >= _MINUTE:
            with tally.lock:
                tally.since, tally.logged = now, Counter()
            self.report()

    def report(self) -> None:
        tally = self._tally()
        with tally.lock:
            total, news = tally.dropped, tally.dropped > tally.reported
            tally.reported = total
            safe, tally.safe_reported = tally.safe - tally.safe_reported, tally.safe
        if safe:
            self._log.notice("safe", jobs=safe)
        if news:
            self._log.notice("dropped", total=total)

    def _tally(self) -> _Tally:
        process = self._log.process()
        return self._tallies.get(process) or self._tallies.setdefault(process, _Tally())
