"""Sums finished schedules up into an outcome."""

from __future__ import annotations

import itertools
from collections.abc import Iterable

from racekit.findings import Kind
from racekit.lab.outcomes import (
    Schedule,
    SearchResult,
    Witness,
    is_harmed,
    is_unexplained,
    severity,
)
from racekit.lab.scheduling.problems import BrokenRequest, NotApplicable, Problem, TooManySchedules


def tally(schedules: Iterable[Schedule]) -> SearchResult:
    """Count them and keep the shortest for each finding. Whatever stops them is in the outcome."""
    outcome, failures = SearchResult(), []
    shortest: dict[tuple[object, ...], Witness] = {}
    try:
        for schedule in schedules:
            _count(schedule, outcome)
            failures.append(schedule.request_failure)
            for finding in schedule.findings:
                if finding.kind or is_unexplained(finding):
                    key = finding.kind, is_harmed(finding), finding.evidence.repeated_in_database
                    witness = Witness(finding, schedule.token)
                    shortest[key] = min(shortest.get(key, witness), witness, key=_length)
    except NotApplicable as reason:
        return SearchResult(not_applicable=str(reason))
    except TooManySchedules:
        outcome.exhausted = False
    except Problem as problem:
        outcome.problem, outcome.exhausted = problem, False
    outcome.witnesses = sorted(shortest.values(), key=lambda witness: severity(witness.finding))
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
    outcome.harmful += bool(kinds - {Kind.LATENT})
    outcome.example = outcome.example or schedule.token
    outcome.repeats_in_database |= any(
        finding.kind is Kind.DUPLICATE and finding.evidence.repeated_in_database
        for finding in schedule.findings
    )


def _length(witness: Witness) -> tuple[int, int]:
    turns = witness.token.turns if witness.token else ()
    return len(turns), sum(a != b for a, b in itertools.pairwise(turns))
