"""Every finding of an analysis, as data that a script filters and shows a page at a time."""

from __future__ import annotations

from collections.abc import Iterable

from racekit.findings import Certainty, Kind
from racekit.logs.analysis import Analysis, LogFinding
from racekit.reports.analysis import short_names
from racekit.reports.html.markup import Markup, json_island, table, tag

_HEADINGS = ("time, UTC", "job", "entity", "kind", "certainty", "effect", "job id", "evidence")
_EFFECTS = {True: "lost", False: "not lost", None: "unknown"}


def findings_table(analysis: Analysis) -> Markup:
    files = short_names([file.file for file in analysis.files])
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
