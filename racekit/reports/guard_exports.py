"""A run's summary as racekit's own JSON."""

from __future__ import annotations

from dataclasses import asdict

from racekit.findings import JSON_SCHEMA
from racekit.guard.results import GuardFinding, Proof
from racekit.guard.summary import Summary
from racekit.reports import guard_text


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


def _proof(proof: Proof) -> dict[str, object]:
    return asdict(proof) | {"timeline": [moment.as_json() for moment in proof.timeline]}
