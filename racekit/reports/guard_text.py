"""The guard's findings as text. It uses only the standard library, as the guard must."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby

from racekit.findings import Kind, rank, timeline_lines
from racekit.guard.results import GuardEvidence, GuardFinding, Proof
from racekit.guard.summary import Summary
from racekit.reports import source_text
from racekit.reports.source_text import headline, joined, wrapped
from racekit.rule.project import Place, Project, Role
from racekit.text import count, printable

_CALLERS_SHOWN = 2
# What a job does at once comes before what it does only if the transaction rolls back.
_WORST_FIRST = (Kind.EARLY, Kind.LOST, Kind.PHANTOM)
_MIDDLEWARE = re.compile(r"middleware|\b(get_response|call_next)\(", re.IGNORECASE)


def proof_label(proof: Proof) -> str:
    """Never "not proven": the finding keeps its certainty whatever the job did."""
    return "Proof" if proof.kind else "Harm not shown"


def tables_label(finding: GuardFinding) -> str:
    return "Written" if finding.kind is Kind.LOST else "Written and uncommitted"


def by_site(findings: Sequence[GuardFinding]) -> list[list[GuardFinding]]:
    """The paths to each line that enqueues. The worst comes first, among lines and within each."""
    sites: dict[Place, list[GuardFinding]] = {}
    for finding in sorted(findings, key=_severity):
        sites.setdefault(finding.evidence.calls[0], []).append(finding)
    return list(sites.values())


def _severity(finding: GuardFinding) -> tuple[int, bool, int]:
    kind = _WORST_FIRST.index(finding.kind) if finding.kind in _WORST_FIRST else len(_WORST_FIRST)
    return rank(finding.certainty), not finding.effect_lost, kind


def callers(finding: GuardFinding, project: Project) -> list[Place]:
    """The calls that led to the enqueue, less the middleware that every request passes through."""
    site, *others = finding.evidence.calls
    return [
        place
        for place in others
        if place.name in (site.name, finding.evidence.opener.name)
        or not _MIDDLEWARE.search(f"{place.name} {project.source_line(place.file, place.line)}")
    ]


def describe(finding: GuardFinding, project: Project) -> str:
    """All that is known of one finding."""
    seen = finding.evidence
    lines = [*_account(finding, project, everything=True), *_fix(seen), *_caveats([seen])]
    return joined(lines)


def _account(finding: GuardFinding, project: Project, *, everything: bool) -> Iterator[str]:
    seen = finding.evidence
    yield from _heading(finding)
    yield f"    {project.quote(seen.calls[0])}"
    yield from _path(finding, project, everything=everything)


def _heading(finding: GuardFinding) -> Iterator[str]:
    site = finding.evidence.calls[0]
    yield headline(finding)
    yield f"  Enqueued at {site} in {site.function} ({finding.evidence.library})"


def _path(finding: GuardFinding, project: Project, *, everything: bool) -> Iterator[str]:
    seen, places = finding.evidence, callers(finding, project)
    if not everything:
        places = _in_the_application(places, project)[:_CALLERS_SHOWN]
    yield from (f"    called from {place} in {place.function}" for place in places)
    yield f"  Opened by {seen.opened_by}, at {seen.opener}"
    if everything:
        yield f"    {project.quote(seen.opener)}"
    if seen.tables:
        yield wrapped(f"{tables_label(finding)}: {', '.join(seen.tables)}")
    yield from map(wrapped, seen.notes)
    yield from _proof(seen.proof, everything=everything)


def _in_the_application(places: Sequence[Place], project: Project) -> list[Place]:
    return [place for place in places if project.role_of_file(place.file) is not Role.TEST]


def _proof(proof: Proof | None, *, everything: bool) -> Iterator[str]:
    if proof:
        yield wrapped(f"{proof_label(proof)}: {proof.words}")
        if everything:
            yield from (f"   {line}" for line in timeline_lines(proof.timeline))


def _fix(seen: GuardEvidence) -> Iterator[str]:
    if (replacement := seen.replacement) is None:
        yield "  Fix:"
        yield textwrap.indent(seen.fix, "    ")
        return
    yield from source_text.edit("Fix", replacement)


def _caveats(evidence: Sequence[GuardEvidence]) -> Iterator[str]:
    changes = [seen.test_change for seen in evidence]
    return source_text.caveats(changes, [seen.leaves_open for seen in evidence])


def _site(paths: Sequence[GuardFinding], project: Project, *, everything: bool) -> Iterator[str]:
    worst, *others = paths
    yield from _account(worst, project, everything=everything)
    shown = others if everything else others[: source_text.PATHS_SHOWN]
    for other in shown:
        if everything:
            yield f"  Also {headline(other)}"
            yield from _path(other, project, everything=True)
        else:
            yield wrapped(other_path(other, worst, project))
    if len(others) > len(shown):
        yield source_text.more_paths(len(others) - len(shown))
    fixes = {(one.evidence.fix, str(one.evidence.replacement)): one for one in (worst, *shown)}
    for one in fixes.values():
        if len(fixes) > 1 and (first := callers(one, project)):
            yield f"  For the path from {first[0]}:"
        yield from _fix(one.evidence)
    tests = list(dict.fromkeys(test for one in paths for test in one.evidence.tests))
    if tests:
        more = f" and {count(len(tests) - 1, 'more test')}" if len(tests) > 1 else ""
        yield f"  Reached by {tests[0]}{more}"


def other_path(other: GuardFinding, worst: GuardFinding, project: Project) -> str:
    seen, places = other.evidence, callers(other, project)
    job = "" if other.job == worst.job else f" for {other.job}"
    origin = f" from {places[0]} in {places[0].function}" if places else ""
    same = seen.opener == worst.evidence.opener
    opener = "" if same else f", in the transaction opened at {seen.opener}"
    return f"Also {headline(other).partition(':')[0]}{job}{origin}{opener}"


def failure(findings: Sequence[GuardFinding], project: Project, *, brief: bool = False) -> str:
    """Why a test failed. It is `brief` where the run's summary will tell the rest."""
    allow = f"  {source_text.allow_entry(findings[0].evidence.path)}"
    if brief:
        lines = [line for worst, *_ in by_site(findings) for line in _heading(worst)]
        lines.append("The fix is in racekit's summary. If this is intended, add to [tool.racekit]:")
        return joined([*lines, allow])
    texts = [describe(finding, project) for finding in findings]
    how = (
        'If this is intended, wrap it in `with racekit.allow("reason"):`, or add to [tool.racekit]:'
    )
    return "\n\n".join([*texts, f"{how}\n{allow}"])


def _findings(summary: Summary, *, everything: bool) -> Iterator[str]:
    sites = by_site(summary.new)
    in_full = sites if everything else sites[: source_text.SITES_IN_FULL]
    for paths in in_full:
        yield joined(_site(paths, summary.project, everything=everything))
        yield ""
    if evidence := [one.evidence for paths in in_full for one in paths]:
        yield joined(["With these fixes:", *_caveats(evidence)])
        yield ""
    if rest := sites[len(in_full) :]:
        yield f"{source_text.more_sites(len(rest))}:"
        yield from (printable(f"  {worst.site}  {headline(worst)}") for worst, *_ in rest)
        yield ""
    if proved := [one for paths in by_site(summary.known) for one in paths if one.evidence.proof]:
        yield "Proofs of findings in the baseline:"
        for one in proved:
            yield joined([*_heading(one), *_proof(one.evidence.proof, everything=everything)])
        yield ""


def report(summary: Summary, *, everything: bool) -> Iterator[str]:
    """The end of a run. Long lists and details are cut unless `everything` is asked for."""
    section = partial(source_text.section, everything=everything)
    yield from _findings(summary, everything=everything)
    for rule, group in groupby(summary.advice, key=lambda item: item.rule):
        items = list(group)
        if len({item.message for item in items}) == 1:
            title = textwrap.fill(f"Advice, {rule}: {items[0].message} At", source_text.WIDTH)
            yield from section(title, [f"  {item.site}" for item in items])
        else:
            yield from section(
                f"Advice, {rule}", [wrapped(f"{i.site}: {i.message}") for i in items]
            )
    for title, entries in lists(summary).items():
        yield from section(title, list(map(wrapped, entries)))
    if summary.baseline_change:
        yield summary.baseline_change


def lists(summary: Summary) -> dict[str, list[str]]:
    """The lists that end a report in any format, by their titles."""
    return {
        "Enqueue calls that no test reached, and that `racekit scan` thinks unsafe": [
            f"{place}  {summary.project.quote(place)}" for place in summary.not_reached
        ],
        source_text.BASELINE_GONE: [
            f"{fate}: {source_text.baseline_entry(entry)}" for entry, fate in summary.gone.items()
        ],
        source_text.NOT_OBSERVED: sorted(summary.results.blind_spots),
    }


def verdict(summary: Summary) -> str:
    results = summary.results
    if summary.inconclusive:
        return f"inconclusive: 0 enqueues seen. {source_text.NAME_THE_ENQUEUE}"
    through = ", ".join(f"{name} {n:,}" for name, n in sorted(results.enqueues.items()))
    seen = f"{count(summary.enqueues_seen, 'enqueue')} seen" + (f" ({through})" if through else "")
    seen += "".join(f", {n:,} {category}" for category, n in sorted(results.outside.items()))
    parts = [count(len(summary.new), "new finding" if summary.known else "finding")]
    if (sites := len(by_site(summary.new))) < len(summary.new):
        parts[0] += f" at {count(sites, 'site')}"
    if summary.known:
        parts.append(f"{len(summary.known)} in the baseline")
    if summary.allowed:
        parts.append(f"{len(summary.allowed)} allowed")
    if summary.not_reached:
        parts.append(f"{count(len(summary.not_reached), 'call')} not reached")
    if results.blind_spots:
        parts.append(count(len(results.blind_spots), "blind spot"))
    return f"{seen}: {', '.join(parts)}"
