"""What an experiment found, as plain data for the reports."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from racekit.events import Event, Site
from racekit.findings import Certainty, ExitStatus, Kind, Moment
from racekit.lab.scheduling.problems import Problem
from racekit.lab.scheduling.tokens import Token


@dataclass(frozen=True)
class Verdict:
    """One job's fate in one schedule."""

    kind: Kind | None
    job: str
    job_id: str
    certainty: Certainty = Certainty.PROVEN
    entity: str = ""
    effect_lost: bool = False
    failed_check: str | None = None
    """An application declares no rows and no effects. This is how its check failed."""
    needed: str = ""
    saw: str | None = None
    missing: tuple[str, ...] = ()
    repeated: tuple[str, ...] = ()
    repeated_in_database: bool = False
    happened: tuple[str, ...] = ()
    raised: str | None = None
    refused: bool = False
    """The job's own enqueue was refused, so it failed in the open, and by no race."""
    opened_at: Site | None = None
    enqueued_at: Site | None = None
    read_at: Site | None = None

    @property
    def harmed(self) -> bool:
        return self.effect_lost or self.failed_check is not None

    @property
    def unexplained(self) -> bool:
        """Harm was done, and yet the job never read too soon."""
        return self.harmed and self.kind in (None, Kind.LATENT) and not self.refused


@dataclass(frozen=True)
class Schedule:
    """One finished trial. An unsteered one has no token."""

    token: Token | None
    verdicts: list[Verdict]
    request_failure: str | None = None


@dataclass(frozen=True)
class Witness:
    """The shortest schedule with this verdict. An unsteered run has no token."""

    verdict: Verdict
    token: Token | None


@dataclass(frozen=True)
class Story:
    """One schedule, told in full."""

    schedule: Schedule
    moments: list[Moment]
    events: list[Event]

    @property
    def subject(self) -> Verdict | None:
        return min(self.schedule.verdicts, key=severity, default=None)


@dataclass
class Outcome:
    schedules: int = 0
    exhausted: bool = True
    not_applicable: str | None = None
    """Why the strategy or the fault cannot be used here."""
    repeats_in_database: bool = False
    witnesses: list[Witness] = field(default_factory=list)
    """The worst first."""
    tally: Counter[Kind] = field(default_factory=Counter)
    """In how many schedules each kind showed."""
    harmful: int = 0
    example: Token | None = None
    """A schedule to show where there is no witness."""
    problem: Problem | None = None

    @property
    def applies(self) -> bool:
        return self.not_applicable is None

    @property
    def anomalies(self) -> list[Kind]:
        return [kind for kind in Kind if self.tally[kind] and kind is not Kind.LATENT]

    @property
    def status(self) -> ExitStatus:
        if self.anomalies:
            return ExitStatus.FOUND
        unexplained = any(witness.verdict.unexplained for witness in self.witnesses)
        if self.problem or unexplained or not (self.exhausted and self.applies):
            return ExitStatus.INCONCLUSIVE
        return ExitStatus.NOTHING_FOUND

    def status_expecting(self, kind: Kind) -> ExitStatus:
        if self.tally[kind]:
            return ExitStatus.NOTHING_FOUND
        return ExitStatus.FOUND if self.exhausted and self.applies else ExitStatus.INCONCLUSIVE


def severity(verdict: Verdict) -> tuple[bool, int, bool, bool]:
    """A sort key that puts the worst first."""
    kind = verdict.kind or Kind.LATENT
    return (
        not (verdict.kind or verdict.harmed),
        list(Kind).index(kind),
        not verdict.harmed,
        not verdict.repeated_in_database,
    )
