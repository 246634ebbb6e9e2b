"""Gives each finding its fix, and gathers the edits by file."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from racekit.rule.project import Project
from racekit.scan.fixing.results import Fix, Left, Written
from racekit.scan.results import Scan, ScanFinding
from racekit.wording import AFTER_COMMIT


class Plan:
    def __init__(self, findings: Sequence[ScanFinding]) -> None:
        self._findings = findings

    def fix_for(self, finding: ScanFinding) -> Fix:
        """For one of the findings that were planned."""
        return Fix(None, AFTER_COMMIT)

    def diff(self) -> str:
        """For `git apply` or `patch -p1` in the project's root.

        Print it as `diff.encode("utf-8", "surrogateescape")`, which gives each file's own bytes.
        """
        return ""

    def write(self, inside: Path) -> Written:
        return Written(left=[Left(one, self.fix_for(one).words) for one in self._findings])


def plan(project: Project, scan: Scan, findings: Sequence[ScanFinding]) -> Plan:
    """`findings` are those to fix. An edit must also be safe for the scan's others."""
    return Plan(findings)
