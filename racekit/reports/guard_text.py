"""The guard's findings as text. It needs no other package, unlike those in `reports`."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Iterator, Sequence

from racekit.findings import Certainty, Kind, timeline_lines
from racekit.guard.results import GuardFinding
from racekit.guard.summary import Summary
from racekit.rule.project import Place, Project
from racekit.text import count, printable

_LISTED, _WIDTH = 20, 100


def headline(finding: GuardFinding) -> str:
    if finding.kind is Kind.EARLY:
        lost = ", effect lost" if finding.effect_lost else ""
        return f"early{lost}: {finding.job} reads the state from before the commit"
    tense = "is published" if finding.certainty is Certainty.PROVEN else "would be published"
    certainty = "" if finding.certainty is Certainty.PROVEN else f" ({finding.certainty})"
    return f"{finding.kind}{certainty}: {finding.job} {tense} before its transaction commits"


def describe(finding: GuardFinding, project: Project) -> str:
    def source(place: Place) -> str:
        return f"    {project.quote(place)}"

    site, *callers = finding.evidence.calls
    lines = [
        headline(finding),
        f"  Enqueued at {site} in {site.function} ({finding.evidence.library})",
    ]
    lines.append(source(site))
    lines += [f"    called from {place} in {place.function}" for place in callers]
    lines += [f"  Opened by {finding.evidence.opened_by}, at {finding.evidence.opener}"]
    lines.append(source(finding.evidence.opener))
    lines.append(_wrapped(f"Written and uncommitted: {', '.join(finding.evidence.tables)}"))
    lines += map(_wrapped, finding.evidence.notes)
    if proof := finding.evidence.proof:
        lines.append(_wrapped(f"{'Proof' if proof.kind else 'No harm shown'}: {proof.words}"))
        lines += [f"   {line}" for line in timeline_lines(proof.timeline)]
    lines += ["  Fix:", textwrap.indent(finding.evidence.fix, "    ")]
    lines.append(_wrapped(f"What that leaves open: {finding.evidence.leaves_open}"))
    return printable("\n".join(line for line in lines if line.strip()))


def failure(findings: Sequence[GuardFinding], project: Project) -> str:
    texts = [describe(finding, project) for finding in findings]
    path = findings[0].evidence.path._asdict()
    entry = ", ".join(f"{key} = {json.dumps(path[key], ensure_ascii=False)}" for key in path)
    allow = (
        'If this is intended, wrap it in `with racekit.allow("reason"):`, or add to [tool.racekit]:'
        f'\n  allow = [{{{entry}, reason = "..."}}]'
    )
    return "\n\n".join([*texts, allow])


def report(summary: Summary, *, everything: bool) -> Iterator[str]:
    """The end of a run. Long lists are cut unless `everything` is asked for."""
    project, results = summary.project, summary.results

    def section(title: str, entries: list[str]) -> Iterator[str]:
        if entries:
            yield f"{title}:"
            yield from (printable(entry) for entry in entries[: None if everything else _LISTED])
            if len(entries) > _LISTED and not everything:
                yield f"  and {len(entries) - _LISTED} more, which -v lists"
            yield ""

    for finding in summary.new:
        more = f" and {count(len(finding.evidence.tests) - 1, 'more test')}" * (
            len(finding.evidence.tests) > 1
        )
        yield describe(finding, project)
        yield from (printable(f"  Reached by {test}{more}") for test in finding.evidence.tests[:1])
        yield ""
    advice = sorted(results.advice.values(), key=lambda item: (item.rule, item.site))
    for rule in dict.fromkeys(item.rule for item in advice):
        items = [item for item in advice if item.rule == rule]
        if len({item.message for item in items}) == 1:
            title = textwrap.fill(f"Advice, {rule}: {items[0].message} At", _WIDTH)
            yield from section(title, [f"  {item.site}" for item in items])
        else:
            yield from section(
                f"Advice, {rule}", [_wrapped(f"{i.site}: {i.message}") for i in items]
            )
    yield from section(
        "Enqueue calls that no test reached",
        [f"  {p}  {project.quote(p)}" for p in summary.not_reached],
    )
    yield from section(
        "Baseline entries that were not found",
        [f"  {fate}: {e.job} in {e.function}, from {e.caller}" for e, fate in summary.gone.items()],
    )
    yield from section("Not observed", [_wrapped(what) for what in sorted(results.blind_spots)])
    if summary.baseline_change:
        yield summary.baseline_change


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
    parts += [f"{len(summary.known)} in the baseline"] * bool(summary.known)
    parts += [f"{len(summary.allowed)} allowed"] * bool(summary.allowed)
    parts += [f"{count(len(summary.not_reached), 'call')} not reached"] * bool(summary.not_reached)
    parts += [count(len(results.blind_spots), "blind spot")] * bool(results.blind_spots)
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
