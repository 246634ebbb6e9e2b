"""Every finding of `racekit analyze`, as JSON and as CSV."""

from __future__ import annotations

import csv
import io
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from racekit.findings import JSON_SCHEMA, ExitStatus
from racekit.logs.analysis import Analysis, LogFinding

_HEADER = "job,job_id,entity,kind,certainty,effect_lost,rescued,time,evidence"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_TRUTHS = {True: "true", False: "false", None: ""}


def as_json(analysis: Analysis) -> dict[str, object]:
    return {
        "schema": JSON_SCHEMA,
        "summary": {
            "lines": analysis.lines,
            "lines_understood": analysis.lines_understood,
            "jobs": analysis.jobs,
            "undecided": analysis.undecided,
            "filtered_out": analysis.filtered_out,
            "inconclusive": analysis.exit_status is ExitStatus.INCONCLUSIVE,
        },
        "notices": analysis.notices,
        "files": [asdict(file) for file in analysis.files],
        "findings": [
            finding.as_json()
            | {
                "rescued": finding.evidence.rescued,
                "time": finding.evidence.time and finding.evidence.time.isoformat(),
                "evidence": [line.as_json() for line in finding.evidence.lines],
            }
            for finding in analysis.findings
        ],
    }


def as_csv(findings: Sequence[LogFinding]) -> str:
    table = io.StringIO()
    csv.writer(table).writerows([_HEADER.split(","), *map(_row, findings)])
    return table.getvalue()


def is_export(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(len(_HEADER)) == _HEADER.encode()
    except OSError:
        return False


def _row(finding: LogFinding) -> tuple[str, ...]:
    return (
        _inert(finding.job),
        _inert(finding.job_id or ""),
        _inert(finding.entity or ""),
        str(finding.kind),
        finding.certainty,
        _TRUTHS[finding.effect_lost],
        _TRUTHS[finding.evidence.rescued],
        finding.evidence.time.isoformat() if finding.evidence.time else "",
        _inert(" ".join(f"{site.file}:{site.line}" for site in finding.evidence.lines)),
    )


def _inert(text: str) -> str:
    """A spreadsheet takes a cell that begins with an apostrophe as text."""
    return f"'{text}" if text.lstrip(" ").startswith(_FORMULA_STARTS) else text
