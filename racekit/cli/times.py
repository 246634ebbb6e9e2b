"""The values of `--since` and `--until`."""

from __future__ import annotations

import re
from datetime import UTC, datetime, timedelta, timezone

from racekit.durations import parse_duration
from racekit.errors import RacekitError
from racekit.logs.engine import connect, find_zone


def parse_period(
    since: str | None, until: str | None, zone: str | None
) -> tuple[datetime | None, datetime | None]:
    start = None if since is None else _parse("--since", since, zone)
    end = None if until is None else _parse("--until", until, zone)
    if start and end and start > end:
        raise RacekitError("--since is later than --until. Swap them.")
    return start, end


def _parse(option: str, text: str, zone: str | None) -> datetime:
    try:
        if (age := parse_duration(text)) is not None:
            return datetime.now(UTC) - timedelta(seconds=age)
        time = datetime.fromisoformat(text)
    except (ValueError, OverflowError) as error:
        raise RacekitError(
            f"{option} {text!r} is not a time. Write it as 2026-03-01, '2026-03-01 14:00', "
            "2026-03-01T14:00:00+01:00, or an age such as 30m, 2h or 7d."
        ) from error
    if option == "--until" and re.fullmatch(r"\d{4}-\d\d-\d\d", text):
        time = time.replace(hour=23, minute=59, second=59, microsecond=999_999)
    if time.tzinfo:
        return time
    return time.replace(tzinfo=_zone(zone, time) if zone else UTC)


def _zone(name: str, time: datetime) -> timezone:
    """The zone's offset at that local time. DuckDB tells it, as it does for the logs' own times."""
    with connect() as database:
        query = "SELECT epoch($time::TIMESTAMP) - epoch(timezone($zone, $time::TIMESTAMP))"
        values = {"time": time.isoformat(), "zone": find_zone(database, name)}
        ((seconds,),) = database.execute(query, values).fetchall()
    return timezone(timedelta(seconds=round(seconds)))
