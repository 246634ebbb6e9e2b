"""The report of `racekit analyze`, for the terminal and as JSON."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from racekit.events import Site
from racekit.findings import JSON_SCHEMA, Certainty, ExitStatus, Kind
from racekit.logs.analysis import Analysis, Doubt, Example, FileCoverage, FileProblem
from racekit.reports.console import console, count, plain
from racekit.reports.timeline import timeline

_MEANINGS = {
    Kind.PHANTOM: "The job was published for a write that was rolled back.",
    Kind.LOST: "The write committed, and its job never started.",
    Kind.STALE: "The job started after the commit and still read the old state.",
    Kind.EARLY: "The job read the state from before the commit.",
    Kind.DUPLICATE: "The job's effect happened more than once.",
    Kind.LATENT: "The job was published before the commit. No harm was seen this time.",
}
_AFTER_COMMIT = "Enqueue after the outermost commit, as racekit.after_commit(...) does."
_FIXES = {
    Kind.PHANTOM: _AFTER_COMMIT,
    Kind.LOST: "Store the job in the same transaction as the write, in an outbox or a job table.",
    Kind.STALE: "Have the job read from the primary, or retry until the replica has caught up.",
    Kind.EARLY: _AFTER_COMMIT,
    Kind.DUPLICATE: "Make the effect idempotent, with a key that a repeat would share.",
    Kind.LATENT: _AFTER_COMMIT,
}
_EFFECTS = {True: " Its effect was lost.", None: " The log does not show if its effect happened."}
_PROBLEMS = {
    FileProblem.EMPTY: "The file is empty.",
    FileProblem.BINARY: "The file is binary. Decompress it, or convert it to UTF-8.",
    FileProblem.UNRECOGNISED: "Unrecognised: expected a racekit trace, one event a line, "
    "or lines such as `receipt_job started order=4821`.",
}
_DOUBTS = {
    Doubt.NO_ENQUEUE: "no enqueue that names an entity. Add the enqueuing side's log.",
    Doubt.NO_WRITE: "no write for the job to depend on. Log the write with its entity and state.",
    Doubt.UNFINISHED_TRANSACTION: "no commit or rollback follows the write. Add the later lines.",
    Doubt.INCOMPLETE_TRACE: "the trace is cut or has a gap. Analyze the whole of it.",
    Doubt.OVERLAPPING_JOBS: "jobs for one entity overlap. Log job_id= on their lines.",
}


def as_json(analysis: Analysis) -> str:
    return json.dumps(
        {
            "schema": JSON_SCHEMA,
            "summary": {
                "lines": analysis.lines,
                "lines_understood": analysis.lines_understood,
                "jobs": analysis.jobs,
                "undecided": analysis.undecided,
                "inconclusive": analysis.exit_status is ExitStatus.INCONCLUSIVE,
            },
            "files": [asdict(file) for file in analysis.files],
            "findings": [asdict(finding) for finding in analysis.findings],
        },
        default=str,
    )


def show(analysis: Analysis) -> None:
    terminal = console()
    for part in _parts(analysis):
        terminal.print(part)


def _parts(analysis: Analysis) -> Iterator[RenderableType]:
    yield _headline(analysis)
    if analysis.findings:
        yield from ("", _totals(analysis))
    for example in analysis.examples:
        yield from _example(example, [file.file for file in analysis.files])
    yield ""
    for fix in dict.fromkeys(_FIXES[example.finding.kind] for example in analysis.examples):
        yield Text.assemble(("Fix: ", "bold"), fix)
    for doubt, jobs in analysis.undecided.items():
        yield plain(f"{count(jobs, 'job')} undecided: {_DOUBTS[doubt]}", "yellow")
    yield from map(_coverage, analysis.files)


def _headline(analysis: Analysis) -> Text:
    jobs = count(analysis.jobs, "job")
    if analysis.findings:
        return plain(f"{count(len(analysis.findings), 'finding')} in {jobs}.", "bold red")
    if analysis.exit_status is ExitStatus.NOTHING_FOUND:
        return plain(f"Nothing found in {jobs}.", "bold green")
    seen = f"no finding in {jobs}, but not all could be judged" if analysis.jobs else "no jobs seen"
    return plain(f"Inconclusive: {seen}.", "bold yellow")


def _totals(analysis: Analysis) -> Table:
    findings = analysis.findings
    totals = Counter((finding.job, finding.kind, finding.certainty) for finding in findings)
    losses = Counter((f.job, f.kind, f.certainty) for f in findings if f.effect_lost)
    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in ("job", "kind", "certainty"):
        table.add_column(heading, overflow="fold")
    for heading in ("jobs", "effect lost"):
        table.add_column(heading, justify="right")
    for group, jobs in totals.most_common():
        table.add_row(*map(plain, group), f"{jobs:,}", f"{losses[group]:,}")
    return table


def _example(example: Example, files: list[str]) -> Iterator[RenderableType]:
    finding = example.finding
    subject = " ".join(filter(None, (finding.job, finding.job_id)))
    entity = f" for {finding.entity}" if finding.entity else ""
    style = "bold red" if finding.certainty is Certainty.PROVEN else "bold yellow"
    yield from ("", plain(f"{finding.kind} ({finding.certainty}): {subject}{entity}", style))
    # Directories would crowd out the lanes, so they are shown only where names alone clash.
    moments = example.moments
    if len({Path(file).name for file in files}) == len(set(files)):
        moments = [
            replace(
                moment, site=moment.site and Site(Path(moment.site.file).name, moment.site.line)
            )
            for moment in moments
        ]
    yield timeline(moments, show_sites=True)
    yield plain(_MEANINGS[finding.kind] + _EFFECTS.get(finding.effect_lost, ""))


def _coverage(file: FileCoverage) -> Text:
    text = f"{file.file}: {file.lines_understood:,} of {count(file.lines, 'line')} understood."
    if file.problem:
        return plain(f"{text} {_PROBLEMS[file.problem]}", "yellow")
    return plain(f"{text} Same as {file.same_as}; counted once." if file.same_as else text)
