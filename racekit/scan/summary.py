"""A scan's findings, set against the allowances, the baseline and the path that was asked for."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from racekit.findings import Certainty, ExitStatus
from racekit.rule.allowing import Allowance
from racekit.rule.baseline import Baseline
from racekit.rule.call_paths import CallPath
from racekit.rule.comments import AllowComment, AllowComments, reason_allowed
from racekit.rule.project import Place, Project
from racekit.scan.results import Scan, ScanFinding
from racekit.scan.scope import Scope


@dataclass
class ScanSummary:
    project: Project
    scope: Scope
    scan: Scan
    new: list[ScanFinding] = field(default_factory=list)
    known: list[ScanFinding] = field(default_factory=list)
    allowed: list[ScanFinding] = field(default_factory=list)
    elsewhere: int = 0
    """How many new findings do not touch the path."""
    gone: list[CallPath] = field(default_factory=list)
    """The scan's own entries in the baseline that it no longer finds."""
    idle_comments: list[AllowComment] = field(default_factory=list)
    baseline_change: str | None = None

    def new_of(self, certainty: Certainty) -> list[ScanFinding]:
        return [finding for finding in self.new if finding.certainty is certainty]

    @property
    def has_files(self) -> bool:
        return any(map(self.scope.holds, self.scan.files))

    @property
    def saw_everything(self) -> bool:
        return self.has_files and bool(self.scan.enqueues) and not self.scan.unread

    @property
    def is_rails(self) -> bool:
        return os.path.lexists(self.scope.path / "config" / "application.rb")

    @property
    def exit_status(self) -> ExitStatus:
        if self.new_of(Certainty.LIKELY):
            return ExitStatus.FOUND
        if self.new or not self.saw_everything or self.is_rails:
            return ExitStatus.INCONCLUSIVE
        return ExitStatus.NOTHING_FOUND


def places_of(finding: ScanFinding) -> list[Place]:
    """The opener, where there is one, and each call from it to the enqueue."""
    seen = finding.evidence
    return list(filter(None, [seen.transaction.opened_at, *(call.place for call in seen.calls)]))


def apply_allowances(
    scan: Scan, comments: AllowComments, allowances: Sequence[Allowance]
) -> set[AllowComment]:
    """Set each finding's `allowed_because`. Returns the comments that are on some path."""
    used: set[AllowComment] = set()
    for finding in scan.findings:
        seen, on_the_path = finding.evidence, comments.at(places_of(finding))
        used.update(on_the_path)
        reason = reason_allowed(seen.path, on_the_path, allowances)
        seen.allowed_because = seen.allowed_because or reason
    return used


def summarise(
    project: Project, scope: Scope, scan: Scan, allowances: Sequence[Allowance], known: Baseline
) -> ScanSummary:
    summary, comments = ScanSummary(project, scope, scan), AllowComments(project)
    used = apply_allowances(scan, comments, allowances)
    for finding in scan.findings:
        seen = finding.evidence
        if not any(scope.holds(place.file) for place in places_of(finding)):
            summary.elsewhere += not (seen.allowed_because or seen.path in known)
        elif seen.allowed_because:
            summary.allowed.append(finding)
        else:
            (summary.known if seen.path in known else summary.new).append(finding)
    unread = {each.file for each in scan.unread}
    summary.idle_comments = [
        comment
        for file in scan.files
        if scope.holds(file) and file not in unread
        for comment in comments.in_file(file)
        if not (comment.reason and comment in used)
    ]
    found = {one.evidence.path for one in scan.findings if not one.evidence.allowed_because}
    # A scan that sees no enqueue may only lack the `enqueue` setting.
    if scan.enqueues:
        summary.gone = sorted(_shown_gone(known.own - found, scope, unread))
    return summary


def update_baseline(summary: ScanSummary, known: Baseline) -> None:
    summary.new, summary.known = [], summary.known + summary.new
    found = {finding.evidence.path for finding in summary.known}
    summary.baseline_change = known.replace((known.own - set(summary.gone)) | found)
    summary.gone = []


def _shown_gone(entries: Iterable[CallPath], scope: Scope, unread: set[str]) -> Iterator[CallPath]:
    """An entry that runs through an unread file may still be there."""
    for entry in entries:
        names = entry.function, entry.caller, entry.opened_by
        files = {name.partition("::")[0] for name in names if "::" in name}
        if unread.isdisjoint(files) and any(map(scope.holds, files)):
            yield entry
