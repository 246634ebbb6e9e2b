"""The guard's findings as text. It uses only the standard library, as the guard must."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Iterator, Sequence
from itertools import groupby

from racekit.findings import Certainty, Kind, timeline_lines
from racekit.guard.results import GuardFinding, Proof
from racekit.guard.summary import Summary
from racekit.rule.project import Project
from racekit.text import count, printable

_LISTED, _WIDTH = 20, 100


def headline(finding: GuardFinding) -> str:
    if finding.kind is Kind.EARLY:
        lost = ", effect lost" if finding.effect_lost else ""
        return f"early{lost}: {finding.job} reads the state from before the commit"
    tense = "is published" if finding.certainty is Certainty.PROVEN else "would be published"
    certainty = "" if finding.certainty is Certainty.PROVEN else f" ({finding.certainty})"
    return f"{finding.kind}{certainty}: {finding.job} {tense} before its transaction commits"


def proof_label(proof: Proof) -> str:
    """Never "not proven": the finding keeps its certainty whatever the job did."""
    return "Proof" if proof.kind else "Harm not shown"


def describe(finding: GuardFinding, project: Project) -> str:
    seen = finding.evidence
    site, *callers = seen.calls
    lines = [
        headline(finding),
        f"  Enqueued at {site} in {site.function} ({seen.library})",
        f"    {project.quote(site)}",
        *(f"    called from {place} in {place.function}" for place in callers),
        f"  Opened by {seen.opened_by}, at {seen.opener}",
        f"    {project.quote(seen.opener)}",
        _wrapped(f"Written and uncommitted: {', '.join(seen.tables)}"),
        *map(_wrapped, seen.notes),
    ]
    if seen.proof:
        lines.append(_wrapped(f"{proof_label(seen.proof)}: {seen.proof.words}"))
        lines += [f"   {line}" for line in timeline_lines(seen.proof.timeline)]
    lines += ["  Fix:", textwrap.indent(seen.fix, "    ")]
    lines.append(_wrapped(f"What that leaves open: {seen.leaves_open}"))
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

    def section(title: str, entries: list[str]) -> Iterator[str]:
        if entries:
            yield f"{title}:"
            yield from (printable(entry) for entry in entries[: None if everything else _LISTED])
            if len(entries) > _LISTED and not everything:
                yield f"  and {len(entries) - _LISTED} more, which -v lists"
            yield ""

    for finding in summary.new:
        yield describe(finding, summary.project)
        if tests := finding.evidence.tests:
            more = f" and {count(len(tests) - 1, 'more test')}" if len(tests) > 1 else ""
            yield printable(f"  Reached by {tests[0]}{more}")
        yield ""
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
