"""The result of `racekit analyze`, for the terminal."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from racekit.events import Site
from racekit.findings import Certainty, ExitStatus, Kind, Moment, rank
from racekit.logs.analysis import (
    Analysis,
    Example,
    FileCoverage,
    FileProblem,
    LogFinding,
)
from racekit.logs.files import LINE_LIMIT
from racekit.reports import trace_advice
from racekit.reports.analysis_advice import remarks
from racekit.reports.console import console, plain, timeline
from racekit.text import count
from racekit.wording import KINDS

TOTALS_HEADINGS = ("job", "kind", "certainty", "jobs", "at risk", "effect missing", "rescued")
_HEDGES = {Certainty.PROVEN: "", Certainty.LIKELY: "Likely: ", Certainty.SUSPECT: "Suspected: "}
_EFFECTS = {True: " Its effect is missing.", None: " The log does not show if its effect happened."}
_UNCLEARED = " The logs do not show whether it was harmed."
_PROBLEMS = {
    FileProblem.EMPTY: "The file is empty.",
    FileProblem.BINARY: "The file is binary. Only UTF-8 text, plain or packed, can be read. "
    "Save a UTF-16 log as UTF-8.",
    FileProblem.UNRECOGNISED: "The format is unrecognised. If it is your application's own JSON "
    "Lines, logfmt or CSV, map its names with --init.",
    **trace_advice.PROBLEMS,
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
    for label, sentence, code, style in remarks(analysis):
        yield from ("", Text.assemble((f"{label}: ", style), plain(sentence)))
        yield from (plain(f"    {line}", "cyan") for line in code)
    if csv:
        written = count(len(analysis.findings), "finding")
        if analysis.undecided_jobs:
            written += f" and {count(len(analysis.undecided_jobs), 'undecided job')} at risk"
        yield from ("", plain(f"Wrote {written} to {csv}."))
    elif len(analysis.findings) > len(analysis.examples) or analysis.undecided:
        yield from ("", "To list every affected job and entity, add --csv FILE.")
    yield ""


def headline(analysis: Analysis) -> Text:
    jobs = count(analysis.jobs, "job")
    if analysis.exit_status is ExitStatus.FOUND:
        found = f"{count(len(analysis.findings), 'finding')} in {jobs}"
        return plain(f"{found}: {_toll(analysis)}.", "bold red")
    if analysis.exit_status is ExitStatus.NOTHING_FOUND:
        among = " that the filters keep" if analysis.filtered_out else ""
        return plain(f"Nothing found{among} in {jobs}.", "bold green")
    if analysis.findings:
        seen = f"{count(len(analysis.findings), 'suspect')} in {jobs}: {_toll(analysis)}"
    elif not analysis.jobs:
        seen = "no jobs seen"
    elif not analysis.selection_matches:
        seen = f"the filters match none of {jobs}"
    elif analysis.undecided:
        seen = f"no finding in {jobs}, but not all could be judged: {_toll(analysis)}"
    elif analysis.blind:
        seen = f"no finding in {jobs}, but the recorder had a blind spot"
    else:
        seen = f"no finding in {jobs}, but not every file was understood"
    return plain(f"Inconclusive: {seen}.", "bold yellow")


def _toll(analysis: Analysis) -> str:
    undecided = sum(analysis.undecided.values())
    parts = [f"{analysis.hit:,} hit for certain" if analysis.hit else "none hit for certain"]
    if analysis.maybe_hit:
        parts.append(f"{analysis.maybe_hit:,} may have been")
    if undecided:
        parts.append(f"{undecided:,} undecided")
    return ", ".join(parts)


def totals(findings: Sequence[LogFinding]) -> Iterator[tuple[str, ...]]:
    groups: dict[tuple[str, Kind | None, Certainty], list[LogFinding]] = {}
    for finding in findings:
        groups.setdefault((finding.job, finding.kind, finding.certainty), []).append(finding)
    by_job = Counter(finding.job for finding in findings)
    for group in sorted(groups, key=lambda g: (-by_job[g[0]], g[0], rank(g[1]), rank(g[2]))):
        found = groups[group]
        effects = Counter(one.effect_lost for one in found)
        rescued = sum(one.evidence.rescued for one in found)
        yield (
            *map(str, group),
            f"{len(found):,}",
            f"{sum(one.at_risk for one in found):,}",
            _losses(effects[True], effects[None], len(found)),
            "unknown" if effects[None] == len(found) else f"{rescued:,}",
        )


def _losses(lost: int, unknown: int, jobs: int) -> str:
    if not unknown:
        return f"{lost:,}"
    if unknown == jobs:
        return "unknown"
    return f"{lost:,} to {lost + unknown:,}" if lost else f"up to {unknown:,}"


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
    trace = finding.evidence.trace_id and f"in trace {finding.evidence.trace_id}"
    return " ".join(filter(None, (finding.job_id and f"job {finding.job_id}", time, trace)))


def meaning(finding: LogFinding) -> str:
    effect = _EFFECTS.get(finding.effect_lost, "")
    if finding.evidence.rescued:
        effect = (
            " A retry rescued it."
            if finding.certainty is not Certainty.SUSPECT
            else " A retry succeeded."
        )
    what = KINDS[finding.kind].meaning
    if finding.kind is Kind.LATENT and finding.at_risk:
        what = "The job was published before the commit."
        effect = effect if finding.effect_lost else _UNCLEARED
    return _HEDGES[finding.certainty] + what + effect


def short_names(files: list[str]) -> dict[str, str]:
    """Each file's name without its folders, unless two files would then have the same name."""
    names = {file: Path(file).name for file in files}
    return names if len(set(names.values())) == len(names) else {file: file for file in files}


def with_short_sites(moments: Sequence[Moment], files: list[str]) -> list[Moment]:
    names = short_names(files)
    return [
        replace(one, site=one.site and Site(names[one.site.file], one.site.line)) for one in moments
    ]


def coverage(file: FileCoverage) -> Text:
    formats = f" ({', '.join(file.formats)})" if file.formats else ""
    share = f"{file.lines_understood:,} of {count(file.lines, 'line')}"
    text = f"{file.file}: {share} understood{formats}."
    if file.lines_cut:
        text += f" {count(file.lines_cut, 'line')} of over {LINE_LIMIT:,} characters cut short."
    if file.problem:
        return plain(f"{text} {_PROBLEMS[file.problem]}", "yellow")
    return plain(f"{text} Same as {file.same_as}; counted once." if file.same_as else text)
