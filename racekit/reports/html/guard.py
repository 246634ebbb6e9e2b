"""The page of `pytest --racekit-html`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from racekit.guard.results import GuardFinding
from racekit.guard.summary import Summary
from racekit.reports import guard_text, source_text
from racekit.reports.html import source
from racekit.reports.html.markup import Content, Tone, banner, labelled, page, tag
from racekit.reports.html.timeline import timeline
from racekit.rule.project import Project


def as_html(summary: Summary) -> str:
    subtitle = "Jobs that the tests saw enqueued before their transaction had committed."
    return page(f"Guard report for {summary.project.root.name}", subtitle, _parts(summary))


def _parts(summary: Summary) -> Iterator[Content]:
    tone = Tone.BAD if summary.new else Tone.DOUBT if summary.inconclusive else Tone.GOOD
    yield banner(tone, guard_text.verdict(summary))
    groups = {"Findings": summary.new, "In the baseline": summary.known, "Allowed": summary.allowed}
    for title, findings in groups.items():
        if findings:
            yield tag("h2", title)
        for paths in guard_text.by_site(findings):
            yield tag("details", _site(paths, summary.project), open=title == "Findings")
    yield source.listing(
        "Advice",
        [
            (tag("code", str(item.site)), " ", tag("b", item.rule), f": {item.message}")
            for item in summary.advice
        ],
    )
    yield (source.listing(title, entries) for title, entries in guard_text.lists(summary).items())
    if summary.baseline_change:
        yield tag("p", summary.baseline_change)


def _site(paths: Sequence[GuardFinding], project: Project) -> Iterator[Content]:
    worst, *others = paths
    yield tag("summary", source_text.headline(worst), " ", tag("code", str(worst.site)))
    yield _finding(worst, project)
    for other in others:
        heading = tag("summary", guard_text.other_path(other, worst, project))
        yield tag("details", heading, _finding(other, project))


def _finding(finding: GuardFinding, project: Project) -> Iterator[Content]:
    seen = finding.evidence
    site, callers = seen.calls[0], guard_text.callers(finding, project)
    if seen.allowed_because:
        yield labelled("Allowed", seen.allowed_because)
    ends = {
        f"Opened by {seen.opened_by}": seen.opener,
        f"Enqueued in {site.function} ({seen.library})": site,
    }
    yield source.side_by_side(ends, project)
    if callers:
        yield labelled("Called from", ", from ".join(f"{p} in {p.function}" for p in callers))
    if seen.tables:
        yield labelled(guard_text.tables_label(finding), ", ".join(seen.tables))
    yield (tag("p", note) for note in seen.notes)
    if proof := seen.proof:
        yield labelled(guard_text.proof_label(proof), proof.words)
        if proof.timeline:
            yield timeline(proof.timeline, proof.kind)
    yield tag("h3", "Fix")
    yield source.edit(seen.replacement, project) if seen.replacement else tag("pre", seen.fix)
    if seen.test_change:
        yield labelled(source_text.IN_THE_TESTS, seen.test_change)
    yield labelled(source_text.LEAVES_OPEN, seen.leaves_open)
    if seen.tests:
        tests = tag("ul", (tag("li", tag("code", test)) for test in seen.tests))
        yield tag("details", tag("summary", f"Tests that reach it: {len(seen.tests)}"), tests)
