"""Which findings the user asked about. Every line is still read, and judged as a whole."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from racekit.findings import Finding
from racekit.logs.engine import Database, sql


@dataclass(frozen=True)
class Selection:
    since: datetime | None = None
    until: datetime | None = None
    jobs: Sequence[str] = ()
    """Classes or tasks, with or without their module, and job ids."""
    entities: Sequence[str] = ()
    """Each as `order=4821`, `order` or `4821`."""

    def __bool__(self) -> bool:
        return bool(self.since or self.until or self.jobs or self.entities)

    def keeps(self, finding: Finding) -> bool:
        """A finding with no time cannot be ruled out by one."""
        time, entity = finding.time, finding.entity or ""
        short_name = finding.job.replace("::", ".").rpartition(".")[2]
        return (
            not (time and self.since and time < self.since)
            and not (time and self.until and time > self.until)
            and _any_wanted(self.jobs, finding.job, short_name, finding.job_id or "")
            and _any_wanted(self.entities, entity, *entity.split("=", 1))
        )

    def mark_jobs(self, database: Database) -> None:
        """Fills the table `selected` with the jobs that the filters cannot rule out."""
        bounds = {
            "since": self.since or datetime.min.replace(tzinfo=UTC),
            "until": self.until or datetime.max.replace(tzinfo=UTC),
        }
        parameters = {
            **{name: int(time.timestamp() * 1e6) for name, time in bounds.items()},
            "jobs": [job.lower() for job in self.jobs],
            "entities": [entity.lower() for entity in self.entities],
        }
        database.execute(sql("selection"), parameters)


def _any_wanted(wanted: Sequence[str], *names: str) -> bool:
    return not wanted or any(name.lower() == one.lower() for one in wanted for name in names)
