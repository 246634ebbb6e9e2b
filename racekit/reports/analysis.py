"""The report of `racekit analyze`, for the terminal."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from racekit.events import Site
from racekit.findings import Certainty, ExitStatus, Moment, rank
from racekit.logs.analysis import Analysis, Example, FileCoverage, FileProblem, LogFinding
from racekit.logs.files import LINE_LIMIT
from racekit.reports import advice
from racekit.reports.console import console, plain, timeline
from racekit.text import count
from racekit.wording import KINDS

TOTALS_HEADINGS = ("job", "kind", "certainty", "jobs", "effect lost", "rescued")
_HEDGES = {Certainty.PROVEN: "", Certainty.LIKELY: "Likely: ", Certainty.SUSPECT: "Suspected: "}
_EFFECTS = {True: " Its effect was lost.", None: " The log does not show if its effect happened."}
_PROBLEMS = {
    FileProblem.EMPTY: "The file is empty.",
    FileProblem.BINARY: "The file is binary. Only UTF-8 text, plain or gzip, can be read. "
    "Save a UTF-16 log as UTF-8.",
    FileProblem.UNRECOGNISED: "The format is unrecognised. If it is your application's own JSON "
    "Lines, logfmt or CSV, map its names with --init.",
}


def show(analysis: Analysis, csv: Path | None = None) -> None:
    terminal = console()
    for part in _parts(analysis, csv):
        terminal.print(part)
    # Unwrapped, so that a long path stays in one piece.
    for file in analysis.files:
        terminal.print(coverage(file), soft_wrap=True)


def show_notices(analysis: Analysis) -> None:
    """Print the notices on standard error, where standard output carries JSON or CSV."""
    errors = console(stderr=True)
    for notice in analysis.notices:
        errors.print(plain(notice), soft_wrap=True)
    for file in analysis.files:
        if file.problem or file.lines_cut:
            errors.print(coverage(file), soft_wrap=True)


def _parts(analysis: Analysis, csv: Path | None) -> Iterator[RenderableType]:
    yield headline(analysis)
    if analysis.filtered_out:
        yield f"The filters leave out {count(analysis.filtered_out, 'finding')}."
    if analysis.findings:
        yield from ("", _totals_table(analysis.findings))
    for example in analysis.examples:
        yield from _example(example, [file.file for file in analysis.files])
    for label, style, said in remarks(analysis):
        yield from _advice(f"{label}: ", style, said)
    if csv:
        yield from ("", plain(f"Wrote {count(len(analysis.findings), 'finding')} to {csv}."))
    elif len(analysis.findings) > len(analysis.examples):
        yield from ("", "To list every affected job and entity, add --csv FILE.")
    yield ""


def remarks(analysis: Analysis) -> Iterator[tuple[str, str, advice.Remark]]:
    """The fixes, and what the logs left open, each with its label and style."""
    stacks = advice.stacks_of(analysis.files)
    for fix in advice.fixes((example.finding.kind for example in analysis.examples), stacks):
        yield "Fix", "bold", fix
    if suspects := sum(one.certainty is Certainty.SUSPECT for one in analysis.findings):
        yield count(suspects, "suspect"), "yellow", advice.for_suspects(stacks)
    for doubt, jobs in analysis.undecided.items():
        yield f"{count(jobs, 'job')} undecided", "yellow", advice.missing_signal(doubt, stacks)
    if unread := [file.file for file in analysis.files if file.problem]:
        yield f"{count(len(unread), 'file')} not read", "yellow", advice.for_unread(unread)
    for notice in analysis.notices:
        yield "Note", "yellow", (notice, ())


def headline(analysis: Analysis) -> Text:
    jobs = count(analysis.jobs, "job")
    if analysis.exit_status is ExitStatus.FOUND:
        return plain(f"{count(len(analysis.findings), 'finding')} in {jobs}.", "bold red")
    if analysis.exit_status is ExitStatus.NOTHING_FOUND:
        among = " that the filters keep" if analysis.filtered_out else ""
        return plain(f"Nothing found{among} in {jobs}.", "bold green")
    if analysis.findings:
        seen = f"{count(len(analysis.findings), 'suspect')} in {jobs}"
    elif not analysis.jobs:
        seen = "no jobs seen"
    elif not analysis.selection_matches:
        seen = f"the filters match none of {jobs}"
    elif analysis.undecided:
        seen = f"no finding in {jobs}, but not all could be judged"
    else:
        seen = f"no finding in {jobs}, but not every file was understood"
    return plain(f"Inconclusive: {seen}.", "bold yellow")


def totals(findings: Sequence[LogFinding]) -> Iterator[tuple[str, ...]]:
    groups = Counter((f.job, f.kind, f.certainty) for f in findings)
    losses = Counter((f.job, f.kind, f.certainty) for f in findings if f.effect_lost)
    rescues = Counter((f.job, f.kind, f.certainty) for f in findings if f.evidence.rescued)
    by_job = Counter(finding.job for finding in findings)
    for group in sorted(groups, key=lambda g: (-by_job[g[0]], g[0], rank(g[1]), rank(g[2]))):
        yield *map(str, group), *(f"{counts[group]:,}" for counts in (groups, losses, rescues))


def _totals_table(findings: Sequence[LogFinding]) -> Table:
    table = Table(box=None, pad_edge=False, header_style="bold")
    job, kind, certainty, *numbers = TOTALS_HEADINGS
    table.add_column(job, overflow="fold")
    for heading in (kind, certainty):
        table.add_column(heading, no_wrap=True)
    for heading in numbers:
        table.add_column(heading, justify="right", no_wrap=True)
    for row in totals(findings):
        table.add_row(*map(plain, row))
    return table


def _example(example: Example, files: list[str]) -> Iterator[RenderableType]:
    finding = example.finding
    style = "bold red" if finding.certainty is Certainty.PROVEN else "bold yellow"
    yield from ("", plain(title(finding), style))
    if known := details(finding):
        yield plain(known, "dim")
    yield timeline(with_short_sites(example.moments, files), show_sites=True)
    yield plain(meaning(finding))


def title(finding: LogFinding) -> str:
    entity = f" for {finding.entity}" if finding.entity else ""
    return f"{finding.kind} ({finding.certainty}): {finding.job}{entity}"


def details(finding: LogFinding) -> str:
    time = f"at {finding.evidence.time:%Y-%m-%d %H:%M:%S} UTC" if finding.evidence.time else None
    return " ".join(filter(None, (finding.job_id and f"job {finding.job_id}", time)))


def meaning(finding: LogFinding) -> str:
    effect = _EFFECTS.get(finding.effect_lost, "")
    if finding.evidence.rescued:
        effect = " A retry rescued it."
    return _HEDGES[finding.certainty] + KINDS[finding.kind].meaning + effect


def short_names(files: list[str]) -> dict[str, str]:
    """Each file's name without its folders, unless two files would then have the same name."""
    names = {file: Path(file).name for file in files}
    return names if len(set(names.values())) == len(names) else {file: file for file in files}


def with_short_sites(moments: Sequence[Moment], files: list[str]) -> list[Moment]:
    names = short_names(files)
    return [
        replace(one, site=one.site and Site(names[one.site.file], one.site.line)) for one in moments
    ]


def _advice(label: str, style: str, said: advice.Remark) -> Iterator[RenderableType]:
    sentence, code = said
    yield from ("", Text.assemble((label, style), plain(sentence)))
    yield from (plain(f"    {line}", "cyan") for line in code)


def coverage(file: FileCoverage) -> Text:
    formats = f" ({', '.join(file.formats)})" if file.formats else ""
    share = f"{file.lines_understood:,} of {count(file.lines, 'line')}"
    text = f"{file.file}: {share} understood{formats}."
    if file.lines_cut:
        text += f" {count(file.lines_cut, 'line')} of over {LINE_LIMIT:,} characters cut short."
    if file.problem:
        return plain(f"{text} {_PROBLEMS[file.problem]}", "yellow")
    return plain(f"{text} Same as {file.same_as}; counted once." if file.same_as else text)
