"""The guard's findings as text. It uses only the standard library, as the guard must."""

from __future__ import annotations

import json
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from racekit.findings import Certainty, Kind, rank, timeline_lines
from racekit.guard.results import GuardEvidence, GuardFinding, Proof
from racekit.guard.summary import Summary
from racekit.rule.project import Place, Project, Role
from racekit.scan.fixing.results import Replacement
from racekit.text import count, printable
from racekit.wording import KINDS

_LISTED, _WIDTH = 20, 100
_SITES_IN_FULL, _CALLERS_SHOWN, _PATHS_SHOWN = 10, 2, 3
# What a job does at once comes before what it does only if the transaction rolls back.
_WORST_FIRST = (Kind.EARLY, Kind.LOST, Kind.PHANTOM)
_MIDDLEWARE = re.compile(r"middleware|\b(get_response|call_next)\(", re.IGNORECASE)


def headline(finding: GuardFinding) -> str:
    job, sure = finding.job, finding.certainty is Certainty.PROVEN
    label = f"{finding.kind}" + ("" if sure else f" ({finding.certainty})")
    match finding.kind:
        case Kind.EARLY:
            missing = ", effect missing" if finding.effect_lost else ""
            return f"{label}{missing}: {job} reads the state from before the commit"
        case Kind.LOST:
            return f"{label}: {job} is never published, though its write commits"
        case Kind.PHANTOM:
            return f"{label}: {job} is published for a write that is rolled back"
        case Kind.LATENT:
            tense = "is" if sure else "would be"
            return f"{label}: {job} {tense} published before its transaction commits"
    return f"{label}: {job}. {KINDS[finding.kind].meaning}"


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


def lines_of(replacement: Replacement) -> str:
    lines = str(replacement.line)
    if replacement.end_line > replacement.line:
        lines += f"-{replacement.end_line}"
    return f"{replacement.file}:{lines}"


def describe(finding: GuardFinding, project: Project) -> str:
    """All that is known of one finding."""
    seen = finding.evidence
    lines = [*_account(finding, project, everything=True), *_fix(seen), *_caveats([seen])]
    return _joined(lines)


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
        yield _wrapped(f"{tables_label(finding)}: {', '.join(seen.tables)}")
    yield from map(_wrapped, seen.notes)
    yield from _proof(seen.proof, everything=everything)


def _in_the_application(places: Sequence[Place], project: Project) -> list[Place]:
    return [place for place in places if project.role_of_file(place.file) is not Role.TEST]


def _proof(proof: Proof | None, *, everything: bool) -> Iterator[str]:
    if proof:
        yield _wrapped(f"{proof_label(proof)}: {proof.words}")
        if everything:
            yield from (f"   {line}" for line in timeline_lines(proof.timeline))


def _fix(seen: GuardEvidence) -> Iterator[str]:
    if (replacement := seen.replacement) is None:
        yield "  Fix:"
        yield textwrap.indent(seen.fix, "    ")
        return
    yield f"  Fix: replace {lines_of(replacement)} with"
    yield textwrap.indent(replacement.code, "    ")
    if replacement.imports:
        yield f"  Import: {'; '.join(replacement.imports)}"
    yield _wrapped(replacement.words)


def _caveats(evidence: Sequence[GuardEvidence]) -> Iterator[str]:
    """What many fixes share, so that it is said once."""
    for change in dict.fromkeys(seen.test_change for seen in evidence if seen.test_change):
        yield _wrapped(f"In the tests: {change}")
    for words in dict.fromkeys(seen.leaves_open for seen in evidence if seen.leaves_open):
        yield _wrapped(f"What that leaves open: {words}")


def _site(paths: Sequence[GuardFinding], project: Project, *, everything: bool) -> Iterator[str]:
    worst, *others = paths
    yield from _account(worst, project, everything=everything)
    shown = others if everything else others[:_PATHS_SHOWN]
    for other in shown:
        if everything:
            yield f"  Also {headline(other)}"
            yield from _path(other, project, everything=True)
        else:
            yield _wrapped(other_path(other, worst, project))
    if len(others) > len(shown):
        yield f"  and {count(len(others) - len(shown), 'more path')}, which -v lists"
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
    path = findings[0].evidence.path._asdict()
    entry = ", ".join(f"{key} = {json.dumps(path[key], ensure_ascii=False)}" for key in path)
    allow = printable(f'  allow = [{{{entry}, reason = "..."}}]')
    if brief:
        lines = [line for worst, *_ in by_site(findings) for line in _heading(worst)]
        lines.append("The fix is in racekit's summary. If this is intended, add to [tool.racekit]:")
        return _joined([*lines, allow])
    texts = [describe(finding, project) for finding in findings]
    how = (
        'If this is intended, wrap it in `with racekit.allow("reason"):`, or add to [tool.racekit]:'
    )
    return "\n\n".join([*texts, f"{how}\n{allow}"])


def _findings(summary: Summary, *, everything: bool) -> Iterator[str]:
    sites = by_site(summary.new)
    in_full = sites if everything else sites[:_SITES_IN_FULL]
    for paths in in_full:
        yield _joined(_site(paths, summary.project, everything=everything))
        yield ""
    if evidence := [one.evidence for paths in in_full for one in paths]:
        yield _joined(["With these fixes:", *_caveats(evidence)])
        yield ""
    if rest := sites[len(in_full) :]:
        yield f"{count(len(rest), 'more site')}, which -v shows with their fixes:"
        yield from (printable(f"  {worst.site}  {headline(worst)}") for worst, *_ in rest)
        yield ""
    if proved := [one for paths in by_site(summary.known) for one in paths if one.evidence.proof]:
        yield "Proofs of findings in the baseline:"
        for one in proved:
            yield _joined([*_heading(one), *_proof(one.evidence.proof, everything=everything)])
        yield ""


def _joined(lines: Iterable[str]) -> str:
    return printable("\n".join(line for line in lines if line.strip()))


def report(summary: Summary, *, everything: bool) -> Iterator[str]:
    """The end of a run. Long lists and details are cut unless `everything` is asked for."""

    def section(title: str, entries: list[str]) -> Iterator[str]:
        if entries:
            yield printable(f"{title}:")
            yield from (printable(entry) for entry in entries[: None if everything else _LISTED])
            if len(entries) > _LISTED and not everything:
                yield f"  and {len(entries) - _LISTED} more, which -v lists"
            yield ""

    yield from _findings(summary, everything=everything)
    for rule, group in groupby(summary.advice, key=lambda item: item.rule):
        items = list(group)
        if len({item.message for item in items}) == 1:
            title = textwrap.fill(f"Advice, {rule}: {items[0].message} At", _WIDTH)
            yield from section(title, [f"  {item.site}" for item in items])
        else:
            yield from section(
                f"Advice, {rule}", [_wrapped(f"{i.site}: {i.message}") for i in items]
            )
    for title, entries in lists(summary).items():
        yield from section(title, list(map(_wrapped, entries)))
    if summary.baseline_change:
        yield summary.baseline_change


def lists(summary: Summary) -> dict[str, list[str]]:
    """The lists that end a report in any format, by their titles."""
    return {
        "Enqueue calls that no test reached": [
            f"{place}  {summary.project.quote(place)}" for place in summary.not_reached
        ],
        "Baseline entries that were not found": [
            f"{fate}: {entry.job} in {entry.function}, from {entry.caller}"
            for entry, fate in summary.gone.items()
        ],
        "Not observed": sorted(summary.results.blind_spots),
    }


def verdict(summary: Summary) -> str:
    results = summary.results
    if summary.inconclusive:
        return (
            "inconclusive: 0 enqueues seen. If the project has its own enqueue function, name it "
            'in pyproject.toml: [tool.racekit] enqueue = ["shop.jobs.enqueue"]'
        )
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


def _wrapped(text: str) -> str:
    return textwrap.fill(
        text,
        _WIDTH,
        initial_indent="  ",
        subsequent_indent="    ",
        break_long_words=False,
        break_on_hyphens=False,
    )
