"""A scan as racekit's own JSON, and as SARIF."""

from __future__ import annotations

from dataclasses import asdict

from racekit.events import Site
from racekit.findings import JSON_SCHEMA, Certainty, ExitStatus
from racekit.reports import sarif, scan_text
from racekit.reports.sarif import Json
from racekit.reports.scan_text import ScanReport
from racekit.scan.fixing import Replacement
from racekit.scan.results import Rule, ScanFinding


def as_json(report: ScanReport) -> Json:
    summary, fixed = report.summary, report.fixed
    from_path = summary.scope.from_path

    def at(site: Site | None) -> Json:
        return {"file": from_path(site.file), "line": site.line} if site else {}

    def edit(replacement: Replacement | None) -> Json | None:
        return asdict(replacement) | {"file": from_path(replacement.file)} if replacement else None

    def describe(finding: ScanFinding, status: str) -> Json:
        seen, fix = finding.evidence, report.fix_for(finding)
        return finding.as_json() | {
            "site": at(finding.site),
            "opened_at": at(finding.opened_at) or None,
            "rule": seen.rule,
            "fixable": fix.replacement is not None,
            "calls": [
                at(call.place)
                | {
                    "function": call.place.function,
                    "guessed": call.guessed,
                    "through": call.through or None,
                }
                for call in seen.calls
            ],
            "status": status,
            "reason": seen.allowed_because,
            "path": seen.path._asdict(),
            "library": seen.library,
            "opened_by": seen.transaction.words,
            "written_at": at(seen.written_at) or None,
            "notes": list(seen.notes),
            "fix": fix.words or None,
            "replacement": edit(fix.replacement),
            "suggestion": edit(fix.suggestion),
            "test_change": fix.test_change or None,
        }

    return {
        "schema": JSON_SCHEMA,
        "root": from_path("."),
        "files": len(summary.scan.files),
        "unread": [{"file": from_path(file), "reason": why} for file, why in summary.scan.unread],
        "enqueues_seen": len(summary.scan.enqueues),
        "inconclusive": summary.exit_status is ExitStatus.INCONCLUSIVE,
        "findings": [describe(finding, "new") for finding in summary.new]
        + [describe(finding, "baseline") for finding in summary.known],
        "allowed": [describe(finding, "allowed") for finding in summary.allowed],
        "elsewhere": summary.elsewhere,
        "baseline_gone": [entry._asdict() for entry in summary.gone],
        "blind_spots": scan_text.not_observed(summary),
        "warnings": scan_text.warnings(summary),
        "fixed": fixed
        and {
            "findings": len(fixed.written.fixed),
            "files": list(map(from_path, fixed.written.files)),
            "test_changes": fixed.test_changes,
            "left": [at(one.site) | {"reason": why} for one, why in fixed.written.left],
        },
    }


_RULES = {
    Rule.IN_TRANSACTION: sarif.UNSAFE,
    Rule.BEFORE_COMMIT: sarif.UNSAFE._replace(
        id=Rule.BEFORE_COMMIT, short="A job is published between a write and its commit"
    ),
    Rule.CALLERS_TRANSACTION: sarif.UNSAFE._replace(
        id=Rule.CALLERS_TRANSACTION,
        level="warning",
        short="Any caller's transaction would publish a job before the commit",
    ),
    Rule.CALLBACK_CALLED: sarif.UNSAFE._replace(
        id=Rule.CALLBACK_CALLED, short="A commit callback is called, not passed"
    ),
    Rule.LOOP_VARIABLE: sarif.UNSAFE._replace(
        id=Rule.LOOP_VARIABLE,
        short="Commit callbacks share a loop's variable",
        full="Each callback sees the last value, so one job is repeated and the others are lost.",
        help="Bind the value when the callback is made. The result's message has the fix.",
    ),
    Rule.WRONG_ALIAS: sarif.UNSAFE._replace(
        id=Rule.WRONG_ALIAS, short="A job waits for the commit of the wrong database"
    ),
}


def as_sarif(report: ScanReport) -> Json:
    summary = report.summary
    log = sarif.Log(summary.project.root)
    for finding in summary.new:
        seen = finding.evidence
        opener = seen.transaction.opened_at
        log.add(
            _RULES[seen.rule],
            scan_text.describe(finding, report),
            scan_text.site_of(finding),
            seen.path,
            level="error" if finding.certainty is Certainty.LIKELY else "warning",
            opener=sarif.Step(opener, seen.transaction.words) if opener else None,
            calls=[sarif.Step(call.place, scan_text.step(call)) for call in seen.calls],
        )
    return log.as_json(
        f"{scan_text.coverage(summary, with_root=False)} {scan_text.verdict(summary)}",
        [*scan_text.not_observed(summary), *scan_text.warnings(summary)],
        successful=summary.saw_everything,
    )
