"""The results of a whole run, set against the baseline and the project's source."""

from __future__ import annotations

from dataclasses import dataclass

from racekit.guard import baseline
from racekit.guard.guard import Guard
from racekit.guard.results import Advice, GuardFinding, Results
from racekit.guard.scanning import scanned
from racekit.rule.baseline import Baseline
from racekit.rule.call_paths import CallPath
from racekit.rule.project import Place, Project
from racekit.scan.results import Call


@dataclass
class Summary:
    project: Project
    results: Results
    new: list[GuardFinding]
    known: list[GuardFinding]
    allowed: list[GuardFinding]
    gone: dict[CallPath, str]
    not_reached: list[Place]
    baseline_change: str | None = None

    @property
    def enqueues_seen(self) -> int:
        return self.results.enqueues.total()

    @property
    def advice(self) -> list[Advice]:
        """In the order of its rules, and then of its lines."""
        return [item for _, item in sorted(self.results.advice.items())]

    @property
    def inconclusive(self) -> bool:
        return not (self.enqueues_seen or self.results.findings)


def summarise(guard: Guard, results: Results, known: Baseline) -> Summary:
    project = guard.project
    results.blind_spots |= guard.problems()
    findings = sorted(results.findings.values(), key=lambda one: (one.site, one.evidence.path))
    for finding in findings:
        finding.evidence.tests = sorted(set(finding.evidence.tests))
    for advice in results.advice.values():
        advice.tests = sorted(set(advice.tests))
    open_ones = [finding for finding in findings if not finding.evidence.allowed_because]
    return Summary(
        project,
        results,
        new=[finding for finding in open_ones if finding.evidence.path not in known],
        known=[finding for finding in open_ones if finding.evidence.path in known],
        allowed=[finding for finding in findings if finding.evidence.allowed_because],
        gone=baseline.gone(known.own, results),
        not_reached=_not_reached(guard, results),
    )


def _not_reached(guard: Guard, results: Results) -> list[Place]:
    """The enqueues that the scan thinks unsafe, and that no test executed."""
    doubt = "so unsafe enqueues that no test reached may be missing from the list"
    try:
        found = scanned(guard.project)
    except Exception as error:
        # What the tests showed must still be reported.
        results.blind_spots.add(f"The scan of the source failed, {doubt}: {error!r}")
        return []
    results.blind_spots.update(
        f"The scan could not read all of {file}, {doubt}: {reason}" for file, reason in found.unread
    )
    calls = (one.evidence.calls[-1] for one in found.findings if not one.evidence.allowed_because)
    return sorted({call.place for call in calls if not _ran(call, results)})


def _ran(call: Call, results: Results) -> bool:
    lines = range(call.place.line, call.end_line + 1)
    return any((call.place.file, line) in results.reached for line in lines)
