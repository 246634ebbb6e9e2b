"""The values of `--since` and `--until`."""

from __future__ import annotations

import re
from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo, available_timezones

from racekit.durations import parse_duration
from racekit.errors import RacekitError


def parse_period(
    since: str | None, until: str | None, timezone: str | None
) -> tuple[datetime | None, datetime | None]:
    start = None if since is None else _parse("--since", since, timezone)
    end = None if until is None else _parse("--until", until, timezone)
    if end and re.fullmatch(r"\d{4}-\d\d-\d\d", until or ""):
        end = end.replace(hour=23, minute=59, second=59, microsecond=999_999)
    if start and end and start > end:
        raise RacekitError("--since is later than --until. Swap them.")
    return start, end


def _parse(option: str, text: str, timezone: str | None) -> datetime:
    try:
        if (age := parse_duration(text)) is not None:
            return datetime.now(UTC) - timedelta(seconds=age)
        time = datetime.fromisoformat(text)
    except (ValueError, OverflowError) as error:
        raise RacekitError(
            f"{option} {text!r} is not a time. Write it as 2026-03-01, '2026-03-01 14:00', "
            "2026-03-01T14:00:00+01:00, or an age such as 30m, 2h or 7d."
        ) from error
    return time if time.tzinfo else time.replace(tzinfo=_zone(timezone))


def _zone(name: str | None) -> tzinfo:
    if name is None:
        return UTC
    for known in available_timezones():
        if known.lower() == name.lower():
            return ZoneInfo(known)
    raise RacekitError(f"there is no time zone {name!r}. Name one as in Europe/Berlin or UTC.")
