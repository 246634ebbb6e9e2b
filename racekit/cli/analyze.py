"""`racekit analyze`."""

from __future__ import annotations

import os
import stat
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from racekit.cli.options import AsJson, Html, output_file, print_json
from racekit.errors import RacekitError
from racekit.output import create_text, write_text

if TYPE_CHECKING:
    from racekit.guard.suite_log import SuiteLog
    from racekit.logs import Analysis

_NO_TESTS = (
    "a baseline is for the log of Rails tests, and these logs show no enqueue in a test. Run "
    "`racekit init rails` and the tests, and then name log/test.log."
)
_NO_INPUT = "no input. Name the logs to read, as in `racekit analyze log/`, or pipe them in."


def analyze(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="PATH...",
            help="Logs, traces, archives, directories, glob patterns, or - for standard input.",
            readable=False,
        ),
    ] = None,
    csv: Annotated[Path | None, output_file("Write every finding as CSV.", ".csv")] = None,
    html: Html = None,
    since: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Only jobs from this time: '2026-03-01 14:00', or 2h."),
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Only jobs up to this time.")
    ] = None,
    job: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Only this job class, task or job id. Repeatable."),
    ] = None,
    entity: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Only this entity: order=4821, or order. Repeatable."),
    ] = None,
    timezone: Annotated[
        str | None,
        typer.Option(metavar="ZONE", help="The zone of times that name none. UTC by default."),
    ] = None,
    mapping: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Your own field and event names. By default racekit-mapping.toml, if it exists.",
        ),
    ] = None,
    init: Annotated[
        bool, typer.Option("--init", help="Show the fields and events found, and draft a mapping.")
    ] = False,
    baseline: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="For the log of Rails tests: known findings. By default racekit-baseline.json.",
        ),
    ] = None,
    update_baseline: Annotated[
        bool,
        typer.Option(
            "--update-baseline", help="Record that log's findings, so only new ones fail."
        ),
    ] = False,
    json: AsJson = False,
) -> None:
    """Find jobs that ran before their commit, from logs or traces."""
    from dataclasses import replace

    from racekit import logs
    from racekit.logs.files import DEFAULT_MAPPING
    from racekit.logs.options import Selection, parse_period
    from racekit.reports import analysis as report
    from racekit.reports import analysis_exports
    from racekit.reports import suite_log as suite_report
    from racekit.reports.console import reading
    from racekit.reports.html.analysis import as_html

    piped = not paths
    if piped and stat.S_ISCHR(os.fstat(0).st_mode):
        raise RacekitError(_NO_INPUT)
    paths = paths or [Path("-")]
    if init:
        _draft_mapping(paths, mapping or DEFAULT_MAPPING, as_json=json)
        return
    if csv:
        _refuse_to_replace_a_log(csv)
    selection = Selection(*parse_period(since, until, timezone), job or (), entity or ())
    if update_baseline and selection:
        raise RacekitError("--update-baseline needs every finding. Leave out the filters.")
    found_mapping = DEFAULT_MAPPING if mapping is None and DEFAULT_MAPPING.is_file() else None
    with reading() as progress:
        options = logs.AnalysisOptions(
            timezone,
            mapping or found_mapping,
            progress,
            selection,
            measure=bool(html),
            list_undecided=json or bool(csv or html),
        )
        analysis = logs.analyze(paths, options)
    if piped and not analysis.lines:
        raise RacekitError(_NO_INPUT)
    if found_mapping:
        notice = f"Using the mapping in ./{found_mapping}."
        analysis = replace(analysis, notices=[notice, *analysis.notices])
    suite = _as_a_guard(analysis, baseline, update=update_baseline)
    analysis = suite.analysis if suite else analysis
    if csv:
        write_text(csv, analysis_exports.as_csv(analysis.findings, analysis.undecided_jobs))
    if html:
        write_text(html, as_html(analysis))
    if json:
        report.show_notices(analysis)
        print_json(suite_report.as_json(suite) if suite else analysis_exports.as_json(analysis))
    elif suite and not suite.others:
        print(*suite_report.lines(suite), sep="\n")
    else:
        report.show(analysis, csv)
    raise typer.Exit(analysis.exit_status)


def _as_a_guard(analysis: Analysis, baseline: Path | None, *, update: bool) -> SuiteLog | None:
    from racekit.guard.suite_log import review
    from racekit.rule.baseline import Baseline, Tool
    from racekit.rule.settings import Settings

    if not analysis.of_tests:
        if baseline or update:
            raise RacekitError(_NO_TESTS)
        return None
    if baseline:
        known = Baseline.named(baseline, Tool.ANALYZE, "--update-baseline", updating=update)
    else:
        known = Baseline(Path(Settings.baseline), Tool.ANALYZE)
    return review(analysis, known, update=update)


def _refuse_to_replace_a_log(csv: Path) -> None:
    """A log may be a CSV file too, so its suffix does not make it safe to replace."""
    from racekit.reports.analysis_exports import is_export

    if csv.is_file() and csv.stat().st_size and not is_export(csv):
        raise RacekitError(f"--csv would overwrite {csv}, which may be a log. Name a new file.")


def _draft_mapping(paths: list[Path], destination: Path, *, as_json: bool) -> None:
    from racekit.logs.draft import draft
    from racekit.logs.files import expand
    from racekit.reports import mapping as report

    drafted = draft([Path(name) for name in expand(paths)])
    if not as_json:
        report.show(drafted)
    create_text(destination, drafted.toml)
    if as_json:
        print_json(report.as_json(drafted, destination))
    else:
        report.show_written(destination)
