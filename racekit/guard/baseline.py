"""What a run can tell of the baseline's entries that it did not find."""

from __future__ import annotations

from racekit.guard.results import Results
from racekit.probes.stacks import Stack
from racekit.rule.call_paths import A_TEST, ANY, CallPath, function_and_caller, name_of
from racekit.rule.project import Project

SEEN_SAFE, DEFERRED, NOT_REACHED = "seen safe", "deferred but never run", "not reached"


def gone(entries: set[CallPath], results: Results) -> dict[CallPath, str]:
    """The entries that were not found this time, and what was seen of each."""
    found = {finding.evidence.path for finding in results.findings.values()}
    return {entry: _fate(entry, results) for entry in sorted(entries - found)}


def _fate(entry: CallPath, results: Results) -> str:
    """Only the entry's own path can show it safe. The same line may be safe for another caller."""
    paths = {entry, entry._replace(job=ANY)}
    if not paths.isdisjoint(results.safe):
        return SEEN_SAFE
    return NOT_REACHED if paths.isdisjoint(results.deferred) else DEFERRED


def paths_through(job: str, calls: Stack, openers: list[str], project: Project) -> list[CallPath]:
    """The entries that an enqueue by these calls, inside these openers' transactions, stands for.

    A function on its stack that has no transaction open may have had one, and been mended.
    """
    function, caller = function_and_caller(calls, project)
    on_the_stack = {name_of(code, project) for code, _ in calls} - {A_TEST}
    return [CallPath(job, function, caller, name) for name in (*on_the_stack, *openers)]
