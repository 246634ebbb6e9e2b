"""`--pause POINT=DURATION`: holds an actor in real time, to widen a window or to look inside."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable

from racekit.errors import RacekitError
from racekit.lab.scripts import unknown

POINTS = {
    "before-enqueue": "before a job is published",
    "after-enqueue": "after a job is published",
    "before-commit": "before the COMMIT of a transaction that enqueued",
    "after-commit": "after that COMMIT",
    "before-start": "before a worker starts a job",
    "before-read": "before a job reads the table that it depends on",
    "after-read": "after that read",
}
_DURATION = re.compile(r"(\d+\.?\d*|\.\d+)\s*(ms|s|m|)")
_SECONDS = {"ms": 0.001, "s": 1, "": 1, "m": 60}
_LONGEST = 3600


class Holds:
    def __init__(self, specs: Iterable[str] = ()) -> None:
        self.seconds = dict(map(_parse, specs))

    def at(self, point: str) -> None:
        if point in self.seconds:
            time.sleep(self.seconds[point])


def _parse(spec: str) -> tuple[str, float]:
    point, _, duration = (part.strip() for part in spec.lower().partition("="))
    point = point.replace("_", "-")
    if f"before-{point}" in POINTS:
        point = f"before-{point}"
    if point not in POINTS:
        raise unknown("pause point", point, POINTS)
    match = _DURATION.fullmatch(duration)
    if not match or (seconds := float(match[1]) * _SECONDS[match[2]]) > _LONGEST:
        raise RacekitError(
            f"--pause needs a duration of at most an hour, as in {point}=50ms or {point}=2s."
        )
    return point, seconds
