"""`racekit analyze`."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from racekit.errors import RacekitError

_NO_INPUT = "no input. Name the logs to read, as in `racekit analyze log/`, or pipe them in."


def analyze(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="PATH...",
            help="Log files, plain or gzip, directories, glob patterns, or - for standard input.",
            readable=False,
        ),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print every finding as one JSON object.")
    ] = False,
    csv: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the affected jobs to this CSV file.")
    ] = None,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a self-contained HTML report.")
    ] = None,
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
) -> None:
    """Find jobs that ran before their commit, from logs alone."""
    from dataclasses import replace

    from racekit import logs
    from racekit.cli.times import parse_period
    from racekit.logs.inputs import DEFAULT_MAPPING
    from racekit.logs.selection import Selection
    from racekit.output import write_text
    from racekit.reports import analysis as report
    from racekit.reports import exports
    from racekit.reports.html.analysis import as_html
    from racekit.reports.html.page import is_page
    from racekit.reports.progress import reading

    piped = not paths
    if piped and stat.S_ISCHR(os.fstat(0).st_mode):
        raise RacekitError(_NO_INPUT)
    paths = paths or [Path("-")]
    if init:
        _draft_mapping(paths, mapping or DEFAULT_MAPPING, as_json=as_json)
        return
    if csv:
        _check_destination(csv, "csv", exports.is_export, paths)
    if html:
        _check_destination(html, "html", is_page, paths)
    selection = Selection(*parse_period(since, until, timezone), job or (), entity or ())
    found_mapping = DEFAULT_MAPPING if mapping is None and DEFAULT_MAPPING.is_file() else None
    with reading() as progress:
        options = logs.Options(
            timezone, mapping or found_mapping, progress, selection, measure=bool(html)
        )
        analysis = logs.analyze(paths, options)
    if piped and not analysis.lines:
        raise RacekitError(_NO_INPUT)
    if found_mapping:
        notice = f"Using the mapping in ./{found_mapping}."
        analysis = replace(analysis, notices=[notice, *analysis.notices])
    if csv:
        exports.write_csv(analysis.findings, csv)
    if html:
        write_text(html, as_html(analysis))
    if as_json:
        report.show_notices(analysis)
        print(exports.as_json(analysis))
    else:
        report.show(analysis, csv)
    raise typer.Exit(analysis.exit_status)


def _check_destination(
    file: Path, option: str, is_ours: Callable[[Path], bool], paths: list[Path]
) -> None:
    """Before the analysis, which may be long. `--csv web.log worker.log` must not cost a log."""
    from racekit.logs.inputs import expand

    if str(file) == "-" or not file.parent.is_dir() or file.is_dir():
        raise RacekitError(
            f"cannot write {file}. Give --{option} a file in a directory that exists."
        )
    if file.is_file() and not is_ours(file):
        is_input = file.resolve() in {Path(name).resolve() for name in expand(paths)}
        if is_input or (file.suffix != f".{option}" and file.stat().st_size):
            raise RacekitError(
                f"--{option} would overwrite {file}, which may be a log. Name a new file."
            )


def _draft_mapping(paths: list[Path], destination: Path, *, as_json: bool) -> None:
    from racekit.logs.inputs import expand
    from racekit.logs.mapping import draft
    from racekit.reports import mapping as report

    drafted = draft([Path(name) for name in expand(paths)])
    if not as_json:
        report.show(drafted)
    try:
        with destination.open("x", encoding="utf-8") as file:
            file.write(drafted.toml)
    except FileExistsError as error:
        raise RacekitError(
            f"{destination} exists and was left as it is. Edit it, or name another with --mapping."
        ) from error
    except OSError as error:
        raise RacekitError(
            f"cannot write {destination}: {error.strerror}. Name another file with --mapping."
        ) from error
    report.show_written(drafted, destination, as_json=as_json)
