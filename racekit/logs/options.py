"""What the user can tell an analysis that the logs do not."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

from racekit.durations import parse_duration
from racekit.errors import RacekitError
from racekit.logs.analysis import LogFinding
from racekit.logs.engine import connect, find_zone


@dataclass(frozen=True)
class Selection:
    """Which findings the user asked about. Every line is still read, and judged as a whole."""

    since: datetime | None = None
    until: datetime | None = None
    jobs: Sequence[str] = ()
    """Classes or tasks, with or without their module, and job ids."""
    entities: Sequence[str] = ()
    """Each as `order=4821`, `order` or `4821`."""

    def __bool__(self) -> bool:
        return bool(self.since or self.until or self.jobs or self.entities)

    def keeps(self, finding: LogFinding) -> bool:
        """A finding with no time cannot be ruled out by one."""
        time, entity = finding.evidence.time, finding.entity or ""
        short_name = finding.job.replace("::", ".").rpartition(".")[2]
        return (
            not (time and self.since and time < self.since)
            and not (time and self.until and time > self.until)
            and _any_wanted(self.jobs, finding.job, short_name, finding.job_id or "")
            and _any_wanted(self.entities, entity, *entity.split("=", 1))
        )


def _any_wanted(wanted: Sequence[str], *names: str) -> bool:
    return not wanted or any(name.lower() == one.lower() for one in wanted for name in names)


@dataclass(frozen=True)
class AnalysisOptions:
    timezone: str | None = None
    """The zone of timestamps that name none."""
    mapping: Path | None = None
    """A TOML file that names an application's own fields and events."""
    progress: Callable[[int, int | None], None] = lambda done, total: None
    """Called with the bytes read so far, and the total if it is known."""
    selection: Selection = field(default_factory=Selection)
    list_undecided: bool = field(default=False, kw_only=True)
    """Whether to name each undecided job that is at risk, as well as count them."""
    measure: bool = False
    """Whether to gather `Analysis.durations` and `start_gaps`, which costs another pass."""


def parse_period(
    since: str | None, until: str | None, zone: str | None
) -> tuple[datetime | None, datetime | None]:
    """The values of `--since` and `--until`."""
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
