"""The page of `racekit scan --html`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from racekit.findings import Certainty, ExitStatus
from racekit.reports import scan_text, source_text
from racekit.reports.html import source
from racekit.reports.html.markup import Content, Tone, banner, labelled, page, tag
from racekit.reports.scan_text import ScanReport
from racekit.scan.results import ScanFinding
from racekit.wording import AFTER_COMMIT_LEAVES_OPEN

_TONES = {ExitStatus.FOUND: Tone.BAD, ExitStatus.NOTHING_FOUND: Tone.GOOD}


def as_html(report: ScanReport) -> str:
    subtitle = "Jobs that the source enqueues before their transaction commits. No code was run."
    return page(f"Scan report for {report.summary.project.root.name}", subtitle, _parts(report))


def _parts(report: ScanReport) -> Iterator[Content]:
    summary = report.summary
    tone = _TONES.get(summary.exit_status, Tone.DOUBT)
    yield banner(tone, scan_text.verdict(summary), scan_text.coverage(summary, with_root=False))
    yield (tag("p", change) for change in scan_text.changes(report))
    groups = {title: summary.new_of(certainty) for certainty, title in scan_text.GROUPS.items()}
    groups |= {"In the baseline": summary.known, "Allowed": summary.allowed}
    for title, findings in groups.items():
        if findings:
            yield tag("h2", title)
        opened = source_text.SITES_IN_FULL if title == scan_text.GROUPS[Certainty.LIKELY] else 0
        for number, paths in enumerate(scan_text.by_site(findings)):
            yield tag("details", _site(paths, report), open=number < opened)
    if summary.new:
        yield tag("h2", "With these fixes")
        changes = dict.fromkeys(report.fix_for(finding).test_change for finding in summary.new)
        yield (labelled(source_text.IN_THE_TESTS, change) for change in changes if change)
        yield labelled(source_text.LEAVES_OPEN, AFTER_COMMIT_LEAVES_OPEN)
    yield (source.listing(title, entries) for title, entries in scan_text.lists(report).items())
    yield source.listing("Next", list(map(_with_code, scan_text.next_steps(report))))


def _with_code(words: str) -> Content:
    return [tag("code", part) if n % 2 else part for n, part in enumerate(words.split("`"))]


def _site(paths: Sequence[ScanFinding], report: ScanReport) -> Iterator[Content]:
    worst, *others = paths
    yield tag("summary", scan_text.headline(worst), " ", tag("code", str(worst.site)))
    yield _finding(worst, report)
    for other in others:
        yield tag("details", tag("summary", scan_text.other_path(other)), _finding(other, report))


def _finding(finding: ScanFinding, report: ScanReport) -> Iterator[Content]:
    seen, site, project = finding.evidence, scan_text.site_of(finding), report.summary.project
    opened = seen.transaction
    if seen.allowed_because:
        yield labelled("Allowed", seen.allowed_because)
    if opened.opened_at is None and scan_text.has_an_opener(finding):
        yield labelled("Opened by", opened.words)
    ends = {
        f"Opened by {opened.words}": opened.opened_at,
        f"Enqueued in {site.function} ({seen.library})": site,
    }
    yield source.side_by_side(ends, project)
    if len(seen.calls) > 1 or seen.calls[0].guessed:
        steps = (tag("li", tag("code", str(c.place)), " ", scan_text.step(c)) for c in seen.calls)
        yield tag("h3", "Path"), tag("ol", steps)
    if seen.written_at:
        yield labelled("Written at", tag("code", str(seen.written_at)))
    yield (tag("p", note) for note in seen.notes)
    if seen.allowed_because:
        return
    fix = report.fix_for(finding)
    if fix.replacement:
        yield tag("h3", "Fix"), source.edit(fix.replacement, project)
        return
    yield tag("h3", scan_text.NO_REWRITE), tag("p", fix.words)
    if fix.suggestion:
        yield tag("h3", scan_text.BY_HAND), source.edit(fix.suggestion, project)
