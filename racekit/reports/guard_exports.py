"""A run's summary for machines: racekit's own JSON, and SARIF for pull requests."""

from __future__ import annotations

import hashlib
import os
from dataclasses import asdict
from pathlib import Path
from urllib.parse import quote

from racekit.findings import JSON_SCHEMA
from racekit.guard.results import GuardFinding, Proof
from racekit.guard.summary import Summary
from racekit.reports import guard_text
from racekit.rule.project import Place

_RULE = "enqueue-in-transaction"
# In a message, square brackets make a link and braces a placeholder.
_SARIF_ESCAPES = str.maketrans({"\\": "\\\\", "[": r"\[", "]": r"\]", "{": "{{", "}": "}}"})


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


def as_sarif(summary: Summary) -> dict[str, object]:
    root = summary.project.root
    # Code hosts match paths from the top of the repository, which may be above pytest's root.
    top = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)

    def location(place: Place) -> dict[str, object]:
        uri = quote(Path(os.path.relpath(root / place.file, top)).as_posix())
        region = {"startLine": place.line}
        return {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}}

    def result(rule: str, level: str, words: str, place: Place) -> dict[str, object]:
        where = [location(place)]
        return {"ruleId": rule, "level": level, "message": _message(words), "locations": where}

    results = []
    for finding in summary.new:
        seen = finding.evidence
        error = result(_RULE, "error", guard_text.describe(finding, summary.project), seen.calls[0])
        opener = location(seen.opener) | {"id": 1, "message": _message(seen.opened_by)}
        prints = {"racekitPath/v1": hashlib.sha256("\n".join(seen.path).encode()).hexdigest()}
        results.append(error | {"relatedLocations": [opener], "partialFingerprints": prints})
    results += [result(item.rule, "note", item.message, item.site) for item in summary.advice]
    rules = [{"id": rule} for rule in dict.fromkeys(one["ruleId"] for one in results)]
    invocation = {
        "executionSuccessful": not summary.inconclusive,
        "toolExecutionNotifications": [
            {"level": "note", "message": _message(guard_text.verdict(summary))}
        ],
    }
    run = {
        "tool": {"driver": {"name": "racekit", "rules": rules}},
        "invocations": [invocation],
        "results": results,
    }
    return {
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [run],
    }


def _message(words: str) -> dict[str, str]:
    return {"text": words.translate(_SARIF_ESCAPES)}
