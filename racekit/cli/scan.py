"""`racekit scan`."""

from __future__ import annotations

import gc
import json
import linecache
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from racekit.findings import ExitStatus
from racekit.output import write_json, write_text
from racekit.reports import scan_exports, scan_text
from racekit.reports.html.scan import as_html
from racekit.reports.scan_text import FixRun, ScanReport
from racekit.rule import settings as settings_module
from racekit.rule.baseline import Baseline, Tool
from racekit.rule.project import Project
from racekit.rule.settings import Settings
from racekit.scan import fixing
from racekit.scan.finding import room_to_work, scan
from racekit.scan.scope import Scope, scope_of
from racekit.scan.summary import ScanSummary, summarise, update_baseline

_FLAGS = {
    "--fix": "Rewrite the new findings under PATH that have a safe fix, then scan again.",
    "--diff": "Print what --fix would change, and change no source file.",
    "--json": "Print one JSON object.",
    "--update-baseline": "Record today's findings, so that only new ones fail.",
    "--inconclusive-ok": "Exit with 0 in place of 3, so that only a likely finding fails.",
}
_FILES = {
    "--sarif": "Write the new findings as SARIF 2.1.0.",
    "--html": "Write a self-contained HTML report.",
    "--baseline": f"Default: {Settings.baseline} in the project's folder.",
}


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "path",
        metavar="PATH",
        nargs="?",
        type=Path,
        default=Path(),
        help="A project, or the folder or file in it to report on. Default: this folder.",
    )
    for name, words in _FLAGS.items():
        parser.add_argument(name, action="store_true", help=words)
    for name, words in _FILES.items():
        parser.add_argument(name, metavar="FILE", type=Path, help=words)
    parser.add_argument("-v", "--verbose", action="store_true", help="Show every finding in full.")
    parser.epilog = (
        "Exit status: 0 nothing found, 1 a new likely finding, 2 bad input, 3 inconclusive: only "
        "suspects, a file that could not be read, or no enqueue seen."
    )


@room_to_work()
def run(options: Namespace) -> int:
    scope = scope_of(options.path)
    settings = settings_module.load(scope.root)
    known = _baseline(options, scope.root / settings.baseline)
    summary, fixed = _scan(scope, settings, known), None
    if options.fix and not options.diff:
        plan = fixing.plan(summary.project, summary.scan, summary.new)
        fixed = FixRun(plan, plan.write(scope.path))
        if fixed.written.files:
            linecache.clearcache()
            summary = _scan(scope, settings, known)
    if options.update_baseline:
        update_baseline(summary, known)
    _publish(ScanReport(summary, fixed), options)
    if options.inconclusive_ok and summary.exit_status is ExitStatus.INCONCLUSIVE:
        return ExitStatus.NOTHING_FOUND
    return summary.exit_status


def _baseline(options: Namespace, usual: Path) -> Baseline:
    """It also checks the reports' files, before any work is done."""
    if options.baseline:
        updating = options.update_baseline
        known = Baseline.named(options.baseline, Tool.SCAN, "--update-baseline", updating=updating)
    else:
        known = Baseline(usual, Tool.SCAN)
    if options.sarif:
        known.check_report(options.sarif, "--sarif", ".sarif", ".json")
    if options.html:
        known.check_report(options.html, "--html", ".html", ".htm")
    return known


def _scan(scope: Scope, settings: Settings, known: Baseline) -> ScanSummary:
    project = Project(scope.root)
    found = scan(project, settings)
    # The outlines are garbage now, and the fixes' syntax trees need their room.
    gc.collect()
    return summarise(project, scope, found, settings.allow, known)


def _publish(report: ScanReport, options: Namespace) -> None:
    # Files first, since the terminal's reader may close the pipe.
    if options.sarif:
        write_json(options.sarif, scan_exports.as_sarif(report))
    if options.html:
        write_text(options.html, as_html(report))
    if options.json:
        diff = {"diff": report.plan.diff()} if options.diff else {}
        print(json.dumps(scan_exports.as_json(report) | diff))
    elif options.diff:
        sys.stdout.buffer.write(report.plan.diff().encode("utf-8", "surrogateescape"))
        sys.stdout.flush()
        notes = scan_text.about_the_diff(report, everything=options.verbose)
        print(*notes, sep="\n", file=sys.stderr)
    else:
        print(*scan_text.lines(report, everything=options.verbose), sep="\n")
