"""A run's summary for machines: racekit's own JSON, and SARIF for pull requests."""

from __future__ import annotations

import hashlib
import os
from dataclasses import asdict
from pathlib import Path
from urllib.parse import quote

from racekit.findings import JSON_SCHEMA
from racekit.guard.results import Proof, Violation
from racekit.guard.summary import Summary
from racekit.reports import guard_text
from racekit.rule.project import Place

_RULE = "enqueue-in-transaction"
# In a message, square brackets make a link and braces a placeholder.
_SARIF_ESCAPES = str.maketrans({"\\": "\\\\", "[": r"\[", "]": r"\]", "{": "{{", "}": "}}"})


def as_json(summary: Summary) -> dict[str, object]:
    def finding(violation: Violation, status: str) -> dict[str, object]:
        return {
            "kind": violation.kind,
            "certainty": violation.certainty,
            "job": violation.path.job,
            "site": _line(violation.site),
            "opened_at": _line(violation.opened_at),
            "tests": violation.tests,
            "effect_lost": violation.proof and violation.proof.effect_lost,
            "proof": violation.proof and _proof(violation.proof),
            "status": status,
            "reason": violation.allowed_because,
            "path": violation.path._asdict(),
            "library": violation.library,
            "calls": [_line(place) | {"function": place.function} for place in violation.calls],
            "opened_by": violation.opened_by,
            "tables": violation.tables,
            "notes": violation.notes,
            "fix": violation.fix,
            "leaves_open": violation.leaves_open,
            "text": guard_text.finding(violation, summary.project),
        }

    results = summary.results
    return {
        "schema": JSON_SCHEMA,
        "enqueues_seen": summary.enqueues_seen,
        "libraries": results.enqueues,
        "inconclusive": summary.inconclusive,
        "findings": [finding(violation, "new") for violation in summary.new]
        + [finding(violation, "baseline") for violation in summary.known],
        "allowed": [finding(violation, "allowed") for violation in summary.allowed],
        "advice": [
            {
                "rule": item.rule,
                "site": _line(item.site),
                "tests": item.tests,
                "message": item.message,
            }
            for _, item in sorted(results.advice.items())
        ],
        "not_reached": [_line(place) for place in summary.not_reached],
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

    results: list[dict[str, object]] = [
        {
            "ruleId": _RULE,
            "level": "error",
            "message": _message(guard_text.finding(violation, summary.project)),
            "locations": [location(violation.site)],
            "relatedLocations": [
                location(violation.opened_at) | {"id": 1, "message": _message(violation.opened_by)}
            ],
            "partialFingerprints": {
                "racekitPath/v1": hashlib.sha256("\n".join(violation.path).encode()).hexdigest()
            },
        }
        for violation in summary.new
    ]
    results += [
        {
            "ruleId": item.rule,
            "level": "note",
            "message": _message(item.message),
            "locations": [location(item.site)],
        }
        for _, item in sorted(summary.results.advice.items())
    ]
    rules = [{"id": rule} for rule in dict.fromkeys(result["ruleId"] for result in results)]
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


def _line(place: Place) -> dict[str, object]:
    return {"file": place.file, "line": place.line}


def _message(words: str) -> dict[str, str]:
    return {"text": words.translate(_SARIF_ESCAPES)}
