"""What an experiment found, as plain data for the reports."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from racekit.events import Event, Site
from racekit.findings import ExitStatus, Finding, Kind, Moment, rank
from racekit.lab.scheduling.problems import (
    BrokenRequest,
    NotApplicable,
    Problem,
    StoppedAtFinding,
    TooManySchedules,
)
from racekit.lab.scheduling.tokens import Token


@dataclass(frozen=True)
class LabEvidence:
    """What one job saw and did in one schedule."""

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
    """The broker refused the job's own enqueue. That is a visible failure, and not a race."""
    read_at: Site | None = None
    difference: str | None = None
    """How the final rows or what was sent differ from those of the serial runs."""


LabFinding = Finding[LabEvidence]


def is_harmed(finding: LabFinding) -> bool:
    seen = finding.evidence
    return bool(finding.effect_lost or seen.difference) or seen.failed_check is not None


def is_unexplained(finding: LabFinding) -> bool:
    """Whether harm was done, and yet the job never read too soon."""
    return (
        is_harmed(finding) and finding.kind in (None, Kind.LATENT) and not finding.evidence.refused
    )


@dataclass(frozen=True)
class Schedule:
    """One finished trial. An unsteered one has no token."""

    token: Token | None
    findings: list[LabFinding]
    request_failure: str | None = None


@dataclass(frozen=True)
class Witness:
    """The shortest schedule with this kind of finding. An unsteered run has no token."""

    finding: LabFinding
    token: Token | None


@dataclass(frozen=True)
class Story:
    """One schedule, told in full."""

    schedule: Schedule
    moments: list[Moment]
    events: list[Event]

    @property
    def subject(self) -> LabFinding | None:
        return min(self.schedule.findings, key=severity, default=None)


@dataclass
class SearchResult:
    """The sum of all the schedules that were tried."""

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
    without_finding: int = 0
    """In how many schedules no kind showed."""
    sampled: int = 0
    """Likely and random orders that showed nothing new. They are not among the `schedules`."""
    stopped_at_finding: bool = False
    interrupted: bool = False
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
        unexplained = any(is_unexplained(witness.finding) for witness in self.witnesses)
        if self.problem or unexplained or not (self.exhausted and self.applies):
            return ExitStatus.INCONCLUSIVE
        return ExitStatus.NOTHING_FOUND

    def status_expecting(self, kind: Kind) -> ExitStatus:
        if self.tally[kind]:
            return ExitStatus.NOTHING_FOUND
        return ExitStatus.FOUND if self.exhausted and self.applies else ExitStatus.INCONCLUSIVE


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with what was known by then."""

    def __init__(self, outcome: SearchResult) -> None:
        self.outcome = outcome


def severity(finding: LabFinding) -> tuple[bool, int, bool, bool]:
    """A sort key that puts the worst first."""
    kind = finding.kind or Kind.LATENT
    return (
        not (finding.kind or is_harmed(finding)),
        rank(kind),
        not is_harmed(finding),
        not finding.evidence.repeated_in_database,
    )


def tally(schedules: Iterable[Schedule]) -> SearchResult:
    """Count them and keep the shortest for each finding. Whatever stops them is in the outcome."""
    outcome, failures = SearchResult(), []
    shortest: dict[tuple[object, ...], tuple[tuple[int, ...], Witness]] = {}
    try:
        for schedule in schedules:
            _count(schedule, outcome)
            failures.append(schedule.request_failure)
            for finding in schedule.findings:
                if finding.kind or is_unexplained(finding):
                    key = finding.kind, is_harmed(finding), finding.evidence.repeated_in_database
                    size = _size(schedule, finding)
                    if key not in shortest or size < shortest[key][0]:
                        shortest[key] = size, Witness(finding, schedule.token)
    except NotApplicable as reason:
        return SearchResult(not_applicable=str(reason))
    except TooManySchedules as stop:
        outcome.exhausted, outcome.sampled = False, stop.sampled
        outcome.stopped_at_finding = isinstance(stop, StoppedAtFinding)
    except KeyboardInterrupt as interrupt:
        # A subclass, as for SIGTERM, asks for an end and not for an answer.
        if type(interrupt) is not KeyboardInterrupt:
            raise
        outcome.exhausted, outcome.interrupted = False, True
    except Problem as problem:
        outcome.problem, outcome.exhausted = problem, False
    outcome.witnesses = sorted((w for _, w in shortest.values()), key=lambda w: severity(w.finding))
    if outcome.interrupted:
        raise Interrupted(outcome)
    # A request that always fails commits nothing, which must not pass for clean.
    if failures and all(failures) and not (outcome.anomalies or outcome.problem):
        outcome.exhausted = False
        outcome.problem = BrokenRequest(
            "The request never reached its end under these settings, so nothing was tested. "
            f"{failures[0]}"
        )
    return outcome


def _count(schedule: Schedule, outcome: SearchResult) -> None:
    kinds = {finding.kind for finding in schedule.findings if finding.kind}
    outcome.schedules += 1
    outcome.tally.update(kinds)
    outcome.harmful += bool(kinds - {Kind.LATENT}) or any(map(is_unexplained, schedule.findings))
    outcome.without_finding += not kinds
    outcome.example = outcome.example or schedule.token
    outcome.repeats_in_database |= any(
        finding.kind is Kind.DUPLICATE and finding.evidence.repeated_in_database
        for finding in schedule.findings
    )


def _size(schedule: Schedule, finding: LabFinding) -> tuple[int, int, int]:
    """A job that fails early takes fewer steps, but one such job is easier to follow than ten."""
    turns = schedule.token.turns if schedule.token else ()
    repeats = sum((one.kind, one.job) == (finding.kind, finding.job) for one in schedule.findings)
    return repeats, len(turns), sum(a != b for a, b in itertools.pairwise(turns))
