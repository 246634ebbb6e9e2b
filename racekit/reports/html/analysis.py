"""The page of `racekit analyze`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from racekit.findings import Certainty, ExitStatus, Kind
from racekit.logs.analysis import Analysis, Example, LogFinding
from racekit.reports import analysis as terminal
from racekit.reports.html import log_charts
from racekit.reports.html.markup import (
    Content,
    Markup,
    Tone,
    banner,
    json_island,
    labelled,
    page,
    table,
    tag,
)
from racekit.reports.html.timeline import timeline
from racekit.text import count

_TONES = {ExitStatus.FOUND: Tone.BAD, ExitStatus.NOTHING_FOUND: Tone.GOOD}
_MOST_CLASSES = 60
_HEADINGS = ("time, UTC", "job", "entity", "kind", "certainty", "effect", "job id", "evidence")
_EFFECTS = {True: "lost", False: "not lost", None: "unknown"}


def as_html(analysis: Analysis) -> str:
    lines = f"{analysis.lines_understood:,} of {count(analysis.lines, 'line')} understood"
    subtitle = f"{lines}, in {count(len(analysis.files), 'file')}."
    return page("Log analysis", subtitle, _parts(analysis), scripts=["findings.js"])


def _parts(analysis: Analysis) -> Iterator[Content]:
    yield banner(_TONES.get(analysis.exit_status, Tone.DOUBT), terminal.headline(analysis).plain)
    if analysis.filtered_out:
        yield tag("p", f"The filters leave out {count(analysis.filtered_out, 'finding')}.")
    if analysis.findings:
        yield table("Totals", terminal.TOTALS_HEADINGS, terminal.totals(analysis.findings))
        charts = log_charts.over_time(analysis.findings), log_charts.start_gaps(analysis.start_gaps)
        yield tag("div", charts, class_="side-by-side")
    for label, sentence, code, _ in terminal.remarks(analysis):
        yield labelled(label, sentence), tag("pre", "\n".join(code)) if code else None
    if analysis.examples:
        yield tag("h2", "The clearest finding of each kind")
    for example in analysis.examples:
        yield _example(example, [file.file for file in analysis.files])
    yield _durations(analysis)
    if analysis.findings:
        yield _findings_table(analysis)
    yield tag("h2", "What was read")
    yield tag("ul", (tag("li", terminal.coverage(file).plain) for file in analysis.files))


def _example(example: Example, files: list[str]) -> Content:
    finding = example.finding
    tone = Tone.BAD if finding.certainty is Certainty.PROVEN else Tone.DOUBT
    details = tag("p", terminal.details(finding), class_="muted")
    return (
        banner(tone, terminal.title(finding), terminal.meaning(finding), details),
        timeline(terminal.with_short_sites(example.moments, files), finding.kind),
    )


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
    """Every finding, as data that a script filters and shows a page at a time."""
    files = terminal.short_names([file.file for file in analysis.files])
    numbers = {file: number for number, file in enumerate(files)}
    rows = [_row(finding, numbers) for finding in analysis.findings]
    filters = [
        tag("label", "Job, entity, id or time", tag("input", type="search", name="text")),
        _choice("kind", Kind),
        _choice("certainty", Certainty),
        _choice("effect", [*_EFFECTS.values(), "rescued"]),
    ]
    paging = [
        tag("button", "Previous", name="previous"),
        tag("button", "Next", name="next"),
        tag("output"),
    ]
    return tag(
        "section",
        tag("h2", "Every finding"),
        tag("noscript", "This table needs JavaScript. `racekit analyze --csv` has the same rows."),
        tag("div", filters, class_="controls"),
        tag("div", paging, class_="controls"),
        table("Findings", _HEADINGS, ()),
        json_island("findings-data", {"files": list(files.values()), "rows": rows}),
        id="findings",
    )


def _row(finding: LogFinding, file_numbers: dict[str, int]) -> tuple[object, ...]:
    lines: dict[int, list[int]] = {}
    for site in finding.evidence.lines:
        lines.setdefault(file_numbers[site.file], []).append(site.line)
    return (
        finding.evidence.time.isoformat(" ", "seconds")[:19] if finding.evidence.time else "",
        finding.job,
        finding.entity or "",
        finding.kind,
        finding.certainty,
        "rescued" if finding.evidence.rescued else _EFFECTS[finding.effect_lost],
        finding.job_id or "",
        lines,
    )


def _choice(name: str, values: Iterable[str]) -> Markup:
    options = [tag("option", "any", value=""), *(tag("option", value) for value in values)]
    return tag("label", name.capitalize(), tag("select", options, name=name))
