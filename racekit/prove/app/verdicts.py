"""What became of an application's jobs in one schedule, judged from the order of events."""

from __future__ import annotations

from dataclasses import dataclass, field

from racekit.events import Site
from racekit.findings import Certainty, Kind
from racekit.lab.outcomes import Verdict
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

    def judge(self, failed_check: str | None) -> tuple[Verdict, int | None]:
        """The verdict, and the moment that went wrong."""
        kind, culprit = self._harm() if failed_check else (None, None)
        if kind is None and self.uncommitted:
            kind, culprit = Kind.LATENT, self.enqueued
        verdict = Verdict(
            kind,
            self.name,
            self.id,
            # Nothing declares which write the job depends on, or why the check failed.
            Certainty.LIKELY,
            failed_check=failed_check,
            opened_at=self.opened_at,
            enqueued_at=self.enqueued_at,
            read_at=self.early_use.site if self.early_use and kind is Kind.EARLY else None,
        )
        return verdict, culprit

    def _harm(self) -> tuple[Kind | None, int | None]:
        if any(level.undone for level in self.uncommitted):
            return Kind.PHANTOM, self.enqueued
        if self.lost:
            return Kind.LOST, self.enqueued
        if self.early_use:
            return Kind.EARLY, self.early_use.moment
        if len(self.starts) > 1:
            return Kind.DUPLICATE, self.starts[1]
        return None, None
