"""`--pause POINT=DURATION`: holds an actor in real time, to widen a window or to look inside."""

from __future__ import annotations

import time
from collections.abc import Iterable

from racekit.durations import parse_duration
from racekit.errors import RacekitError, unknown

POINTS = {
    "before-enqueue": "before a job is published",
    "after-enqueue": "after a job is published",
    "before-commit": "before the COMMIT of a transaction that enqueued",
    "after-commit": "after that COMMIT",
    "before-start": "before a worker starts a job",
    "before-read": "before a job reads the table that it depends on",
    "after-read": "after that read",
}
_LONGEST = 3600


class Pauses:
    def __init__(self, specs: Iterable[str] = ()) -> None:
        self.seconds = dict(map(_parse, specs))

    def __bool__(self) -> bool:
        return bool(self.seconds)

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
    seconds = parse_duration(duration)
    if seconds is None or seconds > _LONGEST:
        raise RacekitError(
            f"--pause needs a duration of at most an hour, as in {point}=50ms or {point}=2s."
        )
    return point, seconds


NO_PAUSES = Pauses()
