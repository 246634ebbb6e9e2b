"""The page of `pytest --racekit-html`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from racekit.guard.results import GuardFinding
from racekit.guard.summary import Summary
from racekit.reports import guard_text
from racekit.reports.html.markup import Content, labelled, tag
from racekit.reports.html.page import Tone, banner, page
from racekit.reports.html.source import excerpt
from racekit.reports.html.timeline import timeline
from racekit.rule.project import Project


def as_html(summary: Summary) -> str:
    subtitle = "Jobs that the tests saw enqueued before their transaction had committed."
    return page(f"Guard report for {summary.project.root.name}", subtitle, _parts(summary))


def _parts(summary: Summary) -> Iterator[Content]:
    project, results = summary.project, summary.results
    tone = Tone.BAD if summary.new else Tone.DOUBT if summary.inconclusive else Tone.GOOD
    yield banner(tone, guard_text.verdict(summary))
    groups = {"Findings": summary.new, "In the baseline": summary.known, "Allowed": summary.allowed}
    for title, findings in groups.items():
        if findings:
            yield tag("h2", title)
        for finding in findings:
            heading = tag("summary", guard_text.headline(finding))
            yield tag("details", heading, _finding(finding, project), open=title == "Findings")
    yield _list(
        "Advice",
        [
            (tag("code", str(item.site)), " ", tag("b", item.rule), f": {item.message}")
            for _, item in sorted(results.advice.items())
        ],
    )
    yield _list(
        "Enqueue calls that no test reached",
        [(f"{place} ", tag("code", project.quote(place))) for place in summary.not_reached],
    )
    yield _list(
        "Baseline entries that were not found",
        [f"{fate}: {e.job} in {e.function}, from {e.caller}" for e, fate in summary.gone.items()],
    )
    yield _list("Not observed", sorted(results.blind_spots))
    if summary.baseline_change:
        yield tag("p", summary.baseline_change)


def _finding(finding: GuardFinding, project: Project) -> Iterator[Content]:
    site, *callers = finding.evidence.calls
    if finding.evidence.allowed_because:
        yield labelled("Allowed", finding.evidence.allowed_because)
    ends = {
        f"Opened by {finding.evidence.opened_by}": finding.evidence.opener,
        f"Enqueued in {site.function} ({finding.evidence.library})": site,
    }
    sources = (excerpt(title, p.file, project.root / p.file, p.line) for title, p in ends.items())
    yield tag("div", sources, class_="side-by-side")
    if callers:
        yield labelled("Called from", ", from ".join(f"{p} in {p.function}" for p in callers))
    yield labelled("Written and uncommitted", ", ".join(finding.evidence.tables))
    yield (tag("p", note) for note in finding.evidence.notes)
    if proof := finding.evidence.proof:
        yield labelled("Proof" if proof.kind else "No harm shown", proof.words)
        if proof.timeline:
            yield timeline(proof.timeline, proof.kind)
    yield tag("h3", "Fix"), tag("pre", finding.evidence.fix)
    yield labelled("What that leaves open", finding.evidence.leaves_open)
    if finding.evidence.tests:
        tests = tag("ul", (tag("li", tag("code", test)) for test in finding.evidence.tests))
        yield tag(
            "details", tag("summary", f"Tests that reach it: {len(finding.evidence.tests)}"), tests
        )


def _list(title: str, entries: Sequence[Content]) -> Content:
    items = tag("ul", (tag("li", entry) for entry in entries))
    return (tag("h2", title), items) if entries else None
