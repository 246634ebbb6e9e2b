"""What the user can tell an analysis that the logs do not."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from racekit.logs.analysis import LogFinding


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
    measure: bool = False
    """Whether to gather `Analysis.durations` and `start_gaps`, which costs another pass."""
