"""What an analysis concluded, and how much it saw."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from racekit.findings import Certainty, ExitStatus, Finding, Moment


class FileProblem(StrEnum):
    EMPTY = "empty"
    BINARY = "binary"
    UNRECOGNISED = "unrecognised"


class Doubt(StrEnum):
    """Why a job is neither a finding nor known to be safe."""

    NO_ENQUEUE = "no-enqueue"
    NO_WRITE = "no-write"
    UNFINISHED_TRANSACTION = "unfinished-transaction"
    INCOMPLETE_TRACE = "incomplete-trace"
    OVERLAPPING_JOBS = "overlapping-jobs"
    NO_TRANSACTIONS = "no-transactions"
    NO_REQUEST_ID = "no-request-id"
    MAYBE_DEFERRED = "maybe-deferred"
    LATE_COMMIT_LINE = "late-commit-line"


@dataclass(frozen=True, slots=True)
class FileCoverage:
    file: str
    lines: int
    lines_understood: int
    formats: tuple[str, ...] = ()
    problem: FileProblem | None = None
    same_as: str | None = None
    """An earlier file with the same text. This one's lines are left out of the totals."""
    lines_cut: int = 0
    """Lines that were too long to be read to their end."""


@dataclass(frozen=True, slots=True)
class Example:
    finding: Finding
    moments: Sequence[Moment]


@dataclass(frozen=True, slots=True)
class Analysis:
    files: Sequence[FileCoverage]
    jobs: int
    findings: Sequence[Finding]
    examples: Sequence[Example]
    undecided: Mapping[Doubt, int]
    notices: Sequence[str] = ()
    filtered_out: int = 0
    """Findings that the selection left out."""
    selection_matches: bool = True
    """Whether any job in the logs is one that the user asked about."""

    @property
    def lines(self) -> int:
        return sum(file.lines for file in self.files if file.same_as is None)

    @property
    def lines_understood(self) -> int:
        return sum(file.lines_understood for file in self.files if file.same_as is None)

    @property
    def exit_status(self) -> ExitStatus:
        if any(finding.certainty is not Certainty.SUSPECT for finding in self.findings):
            return ExitStatus.FOUND
        unreadable = any(file.problem for file in self.files)
        observed = self.jobs and self.selection_matches
        if self.findings or self.undecided or unreadable or not observed:
            return ExitStatus.INCONCLUSIVE
        return ExitStatus.NOTHING_FOUND
