"""The log of a Rails test run as a guard: one finding for each site, held against the baseline."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from racekit.findings import rank
from racekit.logs.analysis import Analysis, LogFinding
from racekit.rule.baseline import Baseline
from racekit.rule.call_paths import ANY, CallPath


@dataclass(frozen=True, slots=True)
class UnsafeSite:
    finding: LogFinding
    """Its worst, and a new one if it has any."""
    enqueues: Sequence[LogFinding]
    paths: Sequence[CallPath]
    is_new: bool


@dataclass(frozen=True, slots=True)
class SuiteLog:
    analysis: Analysis
    """Its findings are one for each new site, and any that no test made."""
    sites: Sequence[UnsafeSite]
    others: Sequence[LogFinding]
    gone: Sequence[CallPath]
    """Entries of the baseline that this log does not show."""
    baseline_change: str = ""


def review(analysis: Analysis, known: Baseline, *, update: bool = False) -> SuiteLog:
    by_site: dict[object, list[LogFinding]] = defaultdict(list)
    others = []
    for finding in analysis.findings:
        if finding.evidence.in_a_test:
            by_site[finding.site or finding.job].append(finding)
        else:
            others.append(finding)
    found = {_path(finding) for findings in by_site.values() for finding in findings}
    # An entry that the log does not show may be among the jobs that it could not judge.
    kept = known.own if analysis.undecided or analysis.blind else set()
    change = known.replace(found | kept) if update else ""
    sites = [_site(findings, known) for findings in by_site.values()]
    new = [*(site.finding for site in sites if site.is_new), *others]
    shown = {finding.evidence.lines for finding in new}
    left = replace(
        analysis,
        findings=new,
        examples=[each for each in analysis.examples if each.finding.evidence.lines in shown],
        timelines=[each for each in analysis.timelines if each.finding.evidence.lines in shown],
    )
    return SuiteLog(left, sites, others, sorted(known.own - found), change)


def _path(finding: LogFinding) -> CallPath:
    return CallPath(finding.job, *(name or ANY for name in finding.evidence.in_a_test or ()))


def _site(findings: Sequence[LogFinding], known: Baseline) -> UnsafeSite:
    new = [finding for finding in findings if _path(finding) not in known]
    worst = min(new or findings, key=lambda one: (rank(one.certainty), rank(one.kind)))
    return UnsafeSite(worst, new or findings, sorted(set(map(_path, findings))), bool(new))
