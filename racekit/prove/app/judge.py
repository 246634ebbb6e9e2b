"""What became of an application's jobs in one schedule, judged from the order of events."""

from __future__ import annotations

from dataclasses import dataclass, field

from racekit.events import Site
from racekit.findings import Certainty, Finding, Kind, first_kind
from racekit.lab.outcomes import LabEvidence, LabFinding
from racekit.probes.sql import words
from racekit.probes.transactions import Level


@dataclass(frozen=True)
class Use:
    """A statement of a job's that has returned."""

    moment: int
    sql: str
    site: Site | None


@dataclass(eq=False)
class JobHistory:
    """Moments are positions in the timeline."""

    id: str
    name: str
    enqueued: int
    enqueued_at: Site | None = None
    opened_at: Site | None = None
    uncommitted: list[Level] = field(default_factory=list)
    """Where its enqueuer had uncommitted writes when it was published."""
    lost: bool = False
    starts: list[int] = field(default_factory=list)
    uses: list[Use] = field(default_factory=list)
    early_use: Use | None = None

    def note_enqueuers_commit(self, tables: set[str | None]) -> None:
        """Any use can be too early, as through a view. One that names such a table is likeliest."""
        bare = {table.rpartition(".")[2] for table in tables if table}
        naming = (use for use in self.uses if bare & {w.strip('"') for w in words(use.sql)})
        self.early_use = self.early_use or next(naming, None) or next(iter(self.uses), None)

    def judge(self, failed_check: str | None) -> tuple[LabFinding, int | None]:
        """What became of the job, and the moment that went wrong."""
        applies: dict[Kind, object] = {Kind.LATENT: self.uncommitted}
        # Only the application's own check can say that there was harm.
        if failed_check:
            applies[Kind.PHANTOM] = any(level.undone for level in self.uncommitted)
            applies[Kind.LOST] = self.lost
            applies[Kind.EARLY] = self.early_use
            applies[Kind.DUPLICATE] = len(self.starts) > 1
        kind = first_kind(applies)
        culprit, read_at = self.enqueued if kind else None, None
        if kind is Kind.EARLY and self.early_use:
            culprit, read_at = self.early_use.moment, self.early_use.site
        elif kind is Kind.DUPLICATE:
            culprit = self.starts[1]
        finding = Finding(
            kind,
            # Nothing declares which write the job depends on, or why the check failed.
            Certainty.LIKELY,
            self.name,
            LabEvidence(failed_check, read_at=read_at),
            job_id=self.id,
            site=self.enqueued_at,
            opened_at=self.opened_at,
        )
        return finding, culprit
