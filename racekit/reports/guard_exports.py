"""A run's summary as racekit's own JSON, and as SARIF."""

from __future__ import annotations

from dataclasses import asdict

from racekit.findings import JSON_SCHEMA, Kind
from racekit.guard.results import GuardFinding, Proof
from racekit.guard.summary import Summary
from racekit.reports import guard_text, sarif


def as_json(summary: Summary) -> dict[str, object]:
    def describe(finding: GuardFinding, status: str) -> dict[str, object]:
        evidence = finding.evidence
        return finding.as_json() | {
            "tests": evidence.tests,
            "proof": evidence.proof and _proof(evidence.proof),
            "status": status,
            "reason": evidence.allowed_because,
            "path": evidence.path._asdict(),
            "library": evidence.library,
            "calls": [asdict(place) for place in evidence.calls],
            "opened_by": evidence.opened_by,
            "tables": evidence.tables,
            "notes": evidence.notes,
            "fix": evidence.fix,
            "replacement": evidence.replacement and asdict(evidence.replacement),
            "test_change": evidence.test_change or None,
            "leaves_open": evidence.leaves_open,
            "text": guard_text.describe(finding, summary.project),
        }

    results = summary.results
    return {
        "schema": JSON_SCHEMA,
        "enqueues_seen": summary.enqueues_seen,
        "libraries": results.enqueues,
        "inconclusive": summary.inconclusive,
        "findings": [describe(finding, "new") for finding in summary.new]
        + [describe(finding, "baseline") for finding in summary.known],
        "allowed": [describe(finding, "allowed") for finding in summary.allowed],
        "advice": [asdict(item) | {"site": item.site.as_json()} for item in summary.advice],
        "not_reached": [place.as_json() for place in summary.not_reached],
        "baseline_gone": [entry._asdict() | {"status": s} for entry, s in summary.gone.items()],
        "blind_spots": sorted(results.blind_spots),
    }


def as_sarif(summary: Summary) -> sarif.Json:
    project = summary.project
    log = sarif.Log(project.root)
    for finding in summary.new:
        seen = finding.evidence
        calls = guard_text.callers(finding, project)
        log.add(
            sarif.LOST if finding.kind is Kind.LOST else sarif.UNSAFE,
            guard_text.describe(finding, project),
            seen.calls[0],
            seen.path,
            opener=sarif.Step(seen.opener, seen.opened_by),
            calls=[
                sarif.Step(place, f"in {place.function}")
                for place in reversed(seen.calls_in_transaction)
                if place is seen.calls[0] or place in calls
            ],
        )
    for item in summary.advice:
        log.add(sarif.advice(item.rule), item.message, item.site, (item.rule, item.site.name))
    verdict, blind_spots = guard_text.verdict(summary), sorted(summary.results.blind_spots)
    return log.as_json(verdict, blind_spots, successful=not summary.inconclusive)


def _proof(proof: Proof) -> dict[str, object]:
    return asdict(proof) | {"timeline": [moment.as_json() for moment in proof.timeline]}
