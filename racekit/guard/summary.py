"""The results of a whole run, set against the baseline and the project's source."""

from __future__ import annotations

from dataclasses import dataclass

from racekit.guard import baseline
from racekit.guard.guard import Guard
from racekit.guard.results import Advice, GuardFinding, Results
from racekit.guard.sources import enqueue_calls
from racekit.rule.baseline import Baseline
from racekit.rule.call_paths import CallPath
from racekit.rule.project import Place, Project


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
    not_reached = []
    for call in enqueue_calls(project.application_files(), guard.settings.enqueue):
        file = call.file.relative_to(project.root).as_posix()
        ran = any((file, n) in results.reached for n in range(call.line, call.end_line + 1))
        if not (ran or call.deferred):
            not_reached.append(Place(file, call.line, ""))
    return Summary(
        project,
        results,
        new=[finding for finding in open_ones if finding.evidence.path not in known],
        known=[finding for finding in open_ones if finding.evidence.path in known],
        allowed=[finding for finding in findings if finding.evidence.allowed_because],
        gone=baseline.gone(known.own, results),
        not_reached=not_reached,
    )
