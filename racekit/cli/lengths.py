"""The value of an option that takes a length of time."""

from __future__ import annotations

from racekit.durations import parse_duration
from racekit.errors import RacekitError


def seconds_of(option: str, text: str) -> float:
    if (seconds := parse_duration(text)) is None:
        raise RacekitError(f"{option} needs a number and a unit: 90s, 15m, 12h, 30d, 2w or 1y.")
    return seconds
