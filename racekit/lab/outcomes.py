"""What an experiment found, as plain data for the reports."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from racekit.events import Event, Site
from racekit.findings import ExitStatus, Kind, Moment
from racekit.lab.scheduling.problems import Problem
from racekit.lab.scheduling.tokens import Token


@dataclass(frozen=True)
class Verdict:
    """One job's fate in one schedule."""

    kind: Kind | None
    job: str
    job_id: str
    entity: str
    effect_lost: bool
    needed: str
    saw: str | None
    missing: tuple[str, ...]
    repeated: tuple[str, ...]
    repeated_in_database: bool
    happened: tuple[str, ...]
    raised: str | None
    opened_at: Site | None
    enqueued_at: Site | None
    read_at: Site | None

    @property
    def notable(self) -> bool:
        return self.kind is not None or self.effect_lost

    @property
    def unexplained(self) -> bool:
        """The effect went missing, and yet the job never read the declared row too soon."""
        refused = (self.raised or "").startswith("BrokerDown")
        return self.effect_lost and self.kind in (None, Kind.LATENT) and not refused


@dataclass(frozen=True)
class Witness:
    """The shortest schedule with this verdict. An unsteered run has no token."""

    verdict: Verdict
    token: Token | None


@dataclass(frozen=True)
class Story:
    """One schedule, told in full."""

    token: Token
    verdicts: list[Verdict]
    subject: Verdict | None
    moments: list[Moment]
    events: list[Event]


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


def severity(verdict: Verdict) -> tuple[bool, int, bool, bool]:
    """A sort key that puts the worst first."""
    kind = verdict.kind or Kind.LATENT
    return (
        not verdict.notable,
        list(Kind).index(kind),
        not verdict.effect_lost,
        not verdict.repeated_in_database,
    )
