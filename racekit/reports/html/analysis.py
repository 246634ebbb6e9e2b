"""The page of `racekit analyze`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from racekit.findings import Certainty, ExitStatus, Kind
from racekit.logs.analysis import Analysis, LogFinding, UndecidedJob, surely_hit
from racekit.reports import analysis as terminal
from racekit.reports import analysis_advice, analysis_exports
from racekit.reports.html import log_charts, log_details
from racekit.reports.html.markup import (
    Content,
    Markup,
    Tone,
    banner,
    definitions,
    json_island,
    labelled,
    page,
    table,
    tag,
)
from racekit.text import count
from racekit.wording import KINDS

_TONES = {ExitStatus.FOUND: Tone.BAD, ExitStatus.NOTHING_FOUND: Tone.GOOD}
_MOST_CLASSES = 60
_HEADINGS = ("entity", "job", "risk", "kind", "certainty", "effect", "time, UTC", "job id", "lines")
_FIELDS = (
    "time",
    "job",
    "entity",
    "kind",
    "certainty",
    "effect",
    "job_id",
    "risk",
    "needs",
    "effect_lost",
    "trace_id",
    "lines",
)
_EFFECTS = {True: "missing", False: "not missing", None: "unknown"}
_HIT, _MAYBE, _CLEARED = "hit for certain", "maybe hit", "not at risk"
_UNDECIDED = "undecided"
_WORDS = {
    "at risk": "The job was harmed, or may have run ahead of its commit and the logs cannot clear "
    "it. These are the ones to check.",
    "effect": "What the job was meant to do, such as to send a receipt. It is missing if the write "
    "committed and the job did not do it, and rescued if a retry did.",
    _UNDECIDED: "The logs show neither a finding nor that the job was safe, so it is at risk.",
    Certainty.PROVEN: "The logs leave no other explanation.",
    Certainty.LIKELY: "The order of events points to it, but rests on two clocks or an inference.",
    Certainty.SUSPECT: "Only symptoms show, which a legitimate skip has too.",
    **{str(kind): KINDS[kind].meaning for kind in Kind if kind is not Kind.VIOLATION},
    Kind.LATENT: "The job was published before the commit. Its risk says if the logs clear it.",
}


def as_html(analysis: Analysis) -> str:
    lines = f"{analysis.lines_understood:,} of {count(analysis.lines, 'line')} understood"
    subtitle = f"{lines}, in {count(len(analysis.files), 'file')}."
    return page("Log analysis", subtitle, _parts(analysis), scripts=["findings.js"])


def _parts(analysis: Analysis) -> Iterator[Content]:
    yield banner(_TONES.get(analysis.exit_status, Tone.DOUBT), terminal.headline(analysis).plain)
    if analysis.filtered_out:
        yield tag("p", f"The filters leave out {count(analysis.filtered_out, 'finding')}.")
    if analysis.findings:
        totals = terminal.totals(analysis.findings)
        yield table("Totals", terminal.TOTALS_HEADINGS, totals, stacks=True)
    if analysis.findings or analysis.undecided_jobs:
        yield tag("p", tag("a", "Go to the list of jobs", href="#findings"))
        yield tag("details", tag("summary", "What the words mean"), definitions(_WORDS))
    if analysis.findings:
        charts = log_charts.over_time(analysis.findings), log_charts.start_gaps(analysis.start_gaps)
        yield tag("div", charts, class_="side-by-side")
    for label, sentence, code, _ in analysis_advice.remarks(analysis):
        yield labelled(label, sentence), tag("pre", "\n".join(code)) if code else None
    if analysis.examples:
        yield tag("h2", "The clearest finding of each kind")
    for example in analysis.examples:
        yield log_details.story(example, [file.file for file in analysis.files])
    yield _durations(analysis)
    if analysis.findings or analysis.undecided_jobs:
        yield _findings_table(analysis)
    yield tag("h2", "What was read")
    yield tag("ul", (tag("li", terminal.coverage(file).plain) for file in analysis.files))


def _durations(analysis: Analysis) -> Iterator[Content]:
    if not analysis.durations:
        return
    classes = sorted(analysis.durations, key=lambda d: (not d.fast_below, -sum(d.bins.values())))
    yield tag("h2", "How long successful jobs took")
    yield tag(
        "p",
        "Every job in the logs, on a logarithmic scale. A cluster far faster than the rest often "
        "holds jobs that found nothing to do, which a legitimate skip does too.",
    )
    yield tag("div", map(log_charts.durations, classes[:_MOST_CLASSES]), class_="side-by-side")
    if len(classes) > _MOST_CLASSES:
        yield tag("p", f"Only {_MOST_CLASSES} of {len(classes):,} job classes are plotted.")


def _findings_table(analysis: Analysis) -> Markup:
    """Every finding and undecided job at risk, as data that a script filters and pages."""
    files = terminal.short_names([file.file for file in analysis.files])
    numbers = {file: number for number, file in enumerate(files)}
    data = {
        "files": list(files.values()),
        "paths": list(files),
        "columns": analysis_exports.as_csv([]).strip().split(","),
        "fields": _FIELDS,
        "rows": [
            *(_row(finding, numbers) for finding in analysis.findings),
            *(_undecided_row(job, numbers) for job in analysis.undecided_jobs),
        ],
    }
    templates = log_details.templates(analysis)
    search = tag("input", type="search", name="text", autocomplete="off")
    filters = [
        tag("label", "Job, entity, id or time", search),
        _choice("risk", ["at risk", _HIT, _MAYBE, _UNDECIDED, _CLEARED]),
        _choice("kind", [*Kind, _UNDECIDED]),
        _choice("certainty", Certainty),
        _choice("effect", [*_EFFECTS.values(), "rescued"]),
    ]
    paging = [
        tag("button", "Previous", name="previous"),
        tag("button", "Next", name="next"),
        tag("output"),
        tag("button", "Save as CSV", name="save"),
    ]
    return tag(
        "section",
        tag("h2", "Every finding, and every undecided job at risk"),
        tag("noscript", "This table needs JavaScript. `racekit analyze --csv` has the same rows."),
        tag("div", filters, class_="controls"),
        tag("div", paging, class_="controls"),
        table("Findings", _HEADINGS, (), stacks=True),
        tag("p", _what_opens(len(templates), len(analysis.findings)), class_="muted"),
        tag("div", id="opened"),
        json_island("findings-data", data),
        templates,
        id="findings",
    )


def _what_opens(kept: int, findings: int) -> str:
    if kept == findings:
        return "Each finding opens its timeline and its log lines."
    return (
        f"The clearest {kept:,} of {findings:,} findings open their timelines and log lines, which "
        f"get at most {log_details.BUDGET / 1e6:g} MB. The others open their line numbers."
    )


def _row(finding: LogFinding, file_numbers: dict[str, int]) -> tuple[object, ...]:
    """In the order of `_FIELDS`."""
    seen = finding.evidence
    return (
        seen.time.isoformat() if seen.time else "",
        finding.job,
        finding.entity or "",
        finding.kind,
        finding.certainty,
        "rescued" if seen.rescued else _EFFECTS[finding.effect_lost],
        finding.job_id or "",
        _HIT if surely_hit(finding) else _MAYBE if finding.at_risk else _CLEARED,
        seen.needs or "",
        finding.effect_lost,
        seen.trace_id or "",
        [(file_numbers[site.file], site.line) for site in seen.lines],
    )


def _undecided_row(job: UndecidedJob, file_numbers: dict[str, int]) -> tuple[object, ...]:
    """In the order of `_FIELDS`."""
    return (
        job.time.isoformat() if job.time else "",
        job.job,
        job.entity or "",
        _UNDECIDED,
        "",
        _EFFECTS[None],
        job.job_id or "",
        _UNDECIDED,
        job.doubt,
        None,
        job.trace_id or "",
        [(file_numbers[job.line.file], job.line.line)],
    )


def _choice(name: str, values: Iterable[str]) -> Markup:
    options = [tag("option", "any", value=""), *(tag("option", value) for value in values)]
    return tag("label", name.capitalize(), tag("select", options, name=name, autocomplete="off"))
