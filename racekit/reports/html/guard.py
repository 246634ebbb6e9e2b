"""The page of `pytest --racekit-html`."""

from __future__ import annotations

import linecache
import textwrap
from collections.abc import Iterator, Sequence

from racekit.guard.results import GuardEvidence, GuardFinding
from racekit.guard.summary import Summary
from racekit.reports import guard_text
from racekit.reports.html.markup import Content, Tone, banner, excerpt, labelled, page, tag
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
    yield _list(
        "Advice",
        [
            (tag("code", str(item.site)), " ", tag("b", item.rule), f": {item.message}")
            for item in summary.advice
        ],
    )
    yield (_list(title, entries) for title, entries in guard_text.lists(summary).items())
    if summary.baseline_change:
        yield tag("p", summary.baseline_change)


def _site(paths: Sequence[GuardFinding], project: Project) -> Iterator[Content]:
    worst, *others = paths
    yield tag("summary", guard_text.headline(worst), " ", tag("code", str(worst.site)))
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
    sources = (excerpt(title, p.file, project.root / p.file, p.line) for title, p in ends.items())
    yield tag("div", sources, class_="side-by-side")
    if callers:
        yield labelled("Called from", ", from ".join(f"{p} in {p.function}" for p in callers))
    if seen.tables:
        yield labelled(guard_text.tables_label(finding), ", ".join(seen.tables))
    yield (tag("p", note) for note in seen.notes)
    if proof := seen.proof:
        yield labelled(guard_text.proof_label(proof), proof.words)
        if proof.timeline:
            yield timeline(proof.timeline, proof.kind)
    yield tag("h3", "Fix"), _fix(seen, project)
    if seen.test_change:
        yield labelled("In the tests", seen.test_change)
    yield labelled("What that leaves open", seen.leaves_open)
    if seen.tests:
        tests = tag("ul", (tag("li", tag("code", test)) for test in seen.tests))
        yield tag("details", tag("summary", f"Tests that reach it: {len(seen.tests)}"), tests)


def _fix(seen: GuardEvidence, project: Project) -> Iterator[Content]:
    if (new := seen.replacement) is None:
        yield tag("pre", seen.fix)
        return
    old = linecache.getlines(str(project.root / new.file))[new.line - 1 : new.end_line]
    yield tag("p", "Replace ", tag("code", guard_text.lines_of(new)), ", which reads:")
    yield tag("pre", textwrap.dedent("".join(old)).rstrip())
    yield tag("p", "with:"), tag("pre", new.code)
    if new.imports:
        yield tag("p", "and import:"), tag("pre", "\n".join(new.imports))
    if new.words:
        yield tag("p", new.words)


def _list(title: str, entries: Sequence[Content]) -> Content:
    items = tag("ul", (tag("li", entry) for entry in entries))
    return (tag("h2", title), items) if entries else None
