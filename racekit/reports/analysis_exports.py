"""The result of `racekit analyze` as JSON and as CSV."""

from __future__ import annotations

import csv
import io
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from racekit.findings import JSON_SCHEMA, ExitStatus
from racekit.logs.analysis import (
    Analysis,
    LogFinding,
    UndecidedJob,
)

# What every version's CSV begins with.
_HEADER = "job,job_id,entity,kind,certainty,effect_lost,rescued,time,evidence"
_COLUMNS = (*_HEADER.split(","), "at_risk", "needs", "trace_id")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_TRUTHS = {True: "true", False: "false", None: ""}


def finding_as_json(finding: LogFinding) -> dict[str, object]:
    return finding.as_json() | {
        "at_risk": finding.at_risk,
        "needs": finding.evidence.needs,
        "trace_id": finding.evidence.trace_id,
        "rescued": finding.evidence.rescued,
        "time": finding.evidence.time and finding.evidence.time.isoformat(),
        "evidence": [line.as_json() for line in finding.evidence.lines],
    }


def as_json(analysis: Analysis) -> dict[str, object]:
    return {
        "schema": JSON_SCHEMA,
        "summary": {
            "lines": analysis.lines,
            "lines_understood": analysis.lines_understood,
            "jobs": analysis.jobs,
            "hit": analysis.hit,
            "maybe_hit": analysis.maybe_hit,
            "undecided": analysis.undecided,
            "filtered_out": analysis.filtered_out,
            "inconclusive": analysis.exit_status is ExitStatus.INCONCLUSIVE,
        },
        "notices": analysis.notices,
        "files": [asdict(file) for file in analysis.files],
        "findings": [finding_as_json(finding) for finding in analysis.findings],
        "undecided_jobs": [
            {
                "job": one.job,
                "job_id": one.job_id,
                "entity": one.entity,
                "at_risk": True,
                "needs": one.doubt,
                "time": one.time and one.time.isoformat(),
                "trace_id": one.trace_id,
                "evidence": [one.line.as_json()],
            }
            for one in analysis.undecided_jobs
        ],
    }


def as_csv(findings: Sequence[LogFinding], undecided: Sequence[UndecidedJob] = ()) -> str:
    table = io.StringIO()
    csv.writer(table).writerows([_COLUMNS, *map(_row, findings), *map(_open_row, undecided)])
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
        _inert(" ".join(map(str, finding.evidence.lines))),
        _TRUTHS[finding.at_risk],
        finding.evidence.needs or "",
        _inert(finding.evidence.trace_id or ""),
    )


def _open_row(job: UndecidedJob) -> tuple[str, ...]:
    names = (_inert(name or "") for name in (job.job, job.job_id, job.entity))
    time = job.time.isoformat() if job.time else ""
    risk = _TRUTHS[True], job.doubt, _inert(job.trace_id or "")
    return *names, "undecided", "", "", "", time, _inert(str(job.line)), *risk


def _inert(text: str) -> str:
    """A spreadsheet takes a cell that begins with an apostrophe as text."""
    return f"'{text}" if text.lstrip(" ").startswith(_FORMULA_STARTS) else text
