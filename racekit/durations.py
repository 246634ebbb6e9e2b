"""A length of time, as every option spells it."""

from __future__ import annotations

import re
from datetime import datetime, timedelta

_UNITS = {
    "ms|millis(?:econds?)?": 0.001,
    "s|secs?|seconds?": 1,
    "m|mins?|minutes?": 60,
    "h|hrs?|hours?": 3600,
    "d|days?": 86_400,
    "w|weeks?": 7 * 86_400,
    "y|years?": 365 * 86_400,
}
_DURATION = re.compile(r"(\d{1,9}(?:\.\d*)?|\.\d+) ?([a-z]+)", re.IGNORECASE | re.ASCII)


def parse_duration(text: str) -> float | None:
    """The seconds in `50ms`, `2h` or `30 days`, or None if the text is no duration."""
    if text.strip() == "0":
        return 0
    match = _DURATION.fullmatch(text.strip())
    # 3M may well mean months.
    if match and match[2] != "M":
        for spellings, seconds in _UNITS.items():
            if re.fullmatch(spellings, match[2].lower()):
                return float(match[1]) * seconds
    return None


def seconds_until(when: object) -> float | None:
    """For a countdown in seconds, a `timedelta` or a time of day. None for anything else."""
    if isinstance(when, datetime):
        # A time with no zone is UTC to one library, and local to the next.
        when = when - datetime.now(when.tzinfo) if when.tzinfo else None
    if isinstance(when, timedelta):
        return when.total_seconds()
    return when if isinstance(when, int | float) else None


def spelled(seconds: float) -> str:
    units = (("d", 86_400), ("h", 3600), ("min", 60))
    unit, size = next((each for each in units if seconds >= 2 * each[1]), ("s", 1))
    return f"{round(seconds / size, 1 if seconds >= 1 else 3):g} {unit}"
