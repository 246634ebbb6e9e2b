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
from racekit.findings import Certainty, ExitStatus, Finding, Kind
from racekit.logs.analysis import Analysis, Example, FileCoverage, FileProblem
from racekit.logs.files import LINE_LIMIT
from racekit.reports import advice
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
_HEDGES = {Certainty.PROVEN: "", Certainty.LIKELY: "Likely: ", Certainty.SUSPECT: "Suspected: "}
_EFFECTS = {True: " Its effect was lost.", None: " The log does not show if its effect happened."}
_PROBLEMS = {
    FileProblem.EMPTY: "The file is empty.",
    FileProblem.BINARY: "The file is binary. Only UTF-8 text, plain or gzip, can be read.",
    FileProblem.UNRECOGNISED: "The format is unrecognised. If it is your application's own JSON "
    "Lines, logfmt or CSV, map its names with --init.",
}


def show(analysis: Analysis, csv: Path | None = None) -> None:
    terminal = console()
    for part in _parts(analysis, csv):
        terminal.print(part)
    # Unwrapped, so that a long path stays in one piece.
    for file in analysis.files:
        terminal.print(_coverage(file), soft_wrap=True)


def show_notices(analysis: Analysis) -> None:
    """For a run whose standard output is taken."""
    errors = console(stderr=True)
    for notice in analysis.notices:
        errors.print(plain(notice), soft_wrap=True)
    for file in analysis.files:
        if file.problem or file.lines_cut:
            errors.print(_coverage(file), soft_wrap=True)


def _parts(analysis: Analysis, csv: Path | None) -> Iterator[RenderableType]:
    yield _headline(analysis)
    if analysis.filtered_out:
        yield f"The filters leave out {count(analysis.filtered_out, 'finding')}."
    if analysis.findings:
        yield from ("", _totals(analysis.findings))
    for example in analysis.examples:
        yield from _example(example, [file.file for file in analysis.files])
    stacks = advice.stacks_of(analysis.files)
    for fix in advice.fixes((example.finding.kind for example in analysis.examples), stacks):
        yield from _advice("Fix: ", "bold", fix)
    if suspects := sum(one.certainty is Certainty.SUSPECT for one in analysis.findings):
        yield from _advice(f"{count(suspects, 'suspect')}: ", "yellow", advice.for_suspects(stacks))
    for doubt, jobs in analysis.undecided.items():
        signal = advice.missing_signal(doubt, stacks)
        yield from _advice(f"{count(jobs, 'job')} undecided: ", "yellow", signal)
    for notice in analysis.notices:
        yield from _advice("Note: ", "yellow", (notice, ()))
    if csv:
        yield from ("", plain(f"Wrote {count(len(analysis.findings), 'finding')} to {csv}."))
    elif len(analysis.findings) > len(analysis.examples):
        yield from ("", "To list every affected job and entity, add --csv FILE.")
    yield ""


def _headline(analysis: Analysis) -> Text:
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


def _totals(findings: Sequence[Finding]) -> Table:
    totals = Counter((f.job, f.kind, f.certainty) for f in findings)
    losses = Counter((f.job, f.kind, f.certainty) for f in findings if f.effect_lost)
    rescues = Counter((f.job, f.kind, f.certainty) for f in findings if f.rescued)
    by_job = Counter(finding.job for finding in findings)
    table = Table(box=None, pad_edge=False, header_style="bold")
    table.add_column("job", overflow="fold")
    for heading in ("kind", "certainty"):
        table.add_column(heading, no_wrap=True)
    for heading in ("jobs", "effect lost", "rescued"):
        table.add_column(heading, justify="right", no_wrap=True)
    kinds, certainties = list(Kind), list(Certainty)
    for group in sorted(
        totals, key=lambda g: (-by_job[g[0]], g[0], kinds.index(g[1]), certainties.index(g[2]))
    ):
        numbers = (f"{counts[group]:,}" for counts in (totals, losses, rescues))
        table.add_row(*map(plain, group), *numbers)
    return table


def _example(example: Example, files: list[str]) -> Iterator[RenderableType]:
    finding = example.finding
    entity = f" for {finding.entity}" if finding.entity else ""
    style = "bold red" if finding.certainty is Certainty.PROVEN else "bold yellow"
    yield from ("", plain(f"{finding.kind} ({finding.certainty}): {finding.job}{entity}", style))
    time = f"at {finding.time:%Y-%m-%d %H:%M:%S} UTC" if finding.time else None
    if details := " ".join(filter(None, (finding.job_id and f"job {finding.job_id}", time))):
        yield plain(details, "dim")
    # Directories would crowd out the lanes, so they are shown only where names alone clash.
    moments = example.moments
    if len({Path(file).name for file in files}) == len(set(files)):
        moments = [
            replace(one, site=one.site and Site(Path(one.site.file).name, one.site.line))
            for one in moments
        ]
    yield timeline(moments, show_sites=True)
    effect = " A retry rescued it." if finding.rescued else _EFFECTS.get(finding.effect_lost, "")
    yield plain(_HEDGES[finding.certainty] + _MEANINGS[finding.kind] + effect)


def _advice(label: str, style: str, said: advice.Advice) -> Iterator[RenderableType]:
    sentence, code = said
    yield from ("", Text.assemble((label, style), plain(sentence)))
    yield from (plain(f"    {line}", "cyan") for line in code)


def _coverage(file: FileCoverage) -> Text:
    formats = f" ({', '.join(file.formats)})" if file.formats else ""
    share = f"{file.lines_understood:,} of {count(file.lines, 'line')}"
    text = f"{file.file}: {share} understood{formats}."
    if file.lines_cut:
        text += f" {count(file.lines_cut, 'line')} of over {LINE_LIMIT:,} characters cut short."
    if file.problem:
        return plain(f"{text} {_PROBLEMS[file.problem]}", "yellow")
    return plain(f"{text} Same as {file.same_as}; counted once." if file.same_as else text)
