"""What an analysis concluded, and how much it saw."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from racekit.events import Site
from racekit.findings import Certainty, ExitStatus, Finding, Kind, Moment

DURATION_STEP = 1.15
"""Durations are counted in bins, each this much longer than the last."""
TRACES = "OpenTelemetry"
"""The name of the format of spans."""


class FileProblem(StrEnum):
    EMPTY = "empty"
    BINARY = "binary"
    UNRECOGNISED = "unrecognised"
    PROTOBUF = "protobuf"
    PRINTED_SPANS = "printed-spans"
    ZIPKIN = "zipkin"
    TRACE_SEARCH = "trace-search"
    BROKEN_SPANS = "broken-spans"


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
    BEFORE_NEXT_WRITE = "before-next-write"
    RATE_LIMITED = "rate-limited"
    UNKNOWN_EVENTS = "unknown-events"
    TEST_LOG = "test-log"
    NO_COMMIT_SPANS = "no-commit-spans"
    PARTIAL_TRACE = "partial-trace"
    SAMPLED_TRACE = "sampled-trace"
    OVERLAPPING_TRANSACTIONS = "overlapping-transactions"
    COARSE_TIMES = "coarse-times"
    RAN_INLINE = "ran-inline"


class Signal(StrEnum):
    """What the logs lack to tell whether a job at risk was hit."""

    WORKER_LOG = "worker-log"
    TIMESTAMPS = "timestamps"
    TRANSACTIONS = "transactions"
    ENQUEUE = "enqueue"
    CALL_SITE = "call-site"
    READS = "reads"
    STATE_SEEN = "state-seen"
    COMMIT_SPANS = "commit-spans"
    ALL_SPANS = "all-spans"
    PARAMETERS = "parameters"
    ONE_CLOCK = "one-clock"
    FINER_TIMES = "finer-times"


class Seen(StrEnum):
    """What the logs already have, so that no advice asks for it."""

    ACTIVE_JOB = "active-job"
    SQL = "sql"
    REQUEST_IDS = "request-ids"
    RECORDER = "recorder"
    RAILS_RECORDER = "rails-recorder"
    SIDEKIQ_IDS = "sidekiq-ids"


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


class SuiteEnqueue(NamedTuple):
    """The functions that led to an enqueue in a test, as a baseline names them."""

    function: str | None
    caller: str | None
    opened_by: str | None


@dataclass(frozen=True, slots=True)
class LogEvidence:
    lines: tuple[Site, ...] = ()
    rescued: bool = False
    """Whether a retry made up for an attempt that read the old state."""
    time: datetime | None = None
    """When the job first shows in the logs."""
    needs: Signal | None = None
    """What would settle it, for a job that is at risk and not hit for certain."""
    trace_id: str | None = None
    """The OpenTelemetry trace of its enqueue, or else of its run."""
    in_a_test: SuiteEnqueue | None = field(default=None, kw_only=True)


LogFinding = Finding[LogEvidence]


def surely_hit(finding: LogFinding) -> bool:
    """A proven `latent` proves only that the job went out too soon."""
    return finding.certainty is Certainty.PROVEN and finding.kind is not Kind.LATENT


@dataclass(frozen=True, slots=True)
class UndecidedJob:
    """A job with no finding, which the logs cannot clear."""

    job: str
    job_id: str | None
    entity: str | None
    doubt: Doubt
    time: datetime | None
    line: Site
    trace_id: str | None = None


@dataclass(frozen=True, slots=True)
class Example:
    finding: LogFinding
    moments: Sequence[Moment]


@dataclass(frozen=True, slots=True)
class Durations:
    """How long one job class's successes took, in microseconds."""

    job: str
    bins: Mapping[int, int]
    """The number of jobs from each bin's `edge` up to the next."""
    fast_below: float | None
    """Where the too-fast cluster ends, if there is one."""

    @staticmethod
    def edge(bin_number: float) -> float:
        return float(DURATION_STEP**bin_number)

    def is_too_fast(self, bin_number: int) -> bool:
        return self.edge(bin_number + 0.5) < (self.fast_below or 0)


@dataclass(frozen=True, slots=True)
class Analysis:
    files: Sequence[FileCoverage]
    jobs: int
    findings: Sequence[LogFinding]
    examples: Sequence[Example]
    undecided: Mapping[Doubt, int]
    notices: Sequence[str] = ()
    filtered_out: int = 0
    """Findings that the selection left out."""
    selection_matches: bool = True
    """Whether any job in the logs is one that the user asked about."""
    durations: Sequence[Durations] = ()
    start_gaps: Sequence[int] = ()
    """Microseconds from a finding's commit to its job's start. Negative is before the commit."""
    timelines: Sequence[Example] = ()
    """The findings that a page can open, the clearest first."""
    languages: frozenset[str] = frozenset()
    """Those of the services whose spans enqueue or run jobs."""
    undecided_jobs: Sequence[UndecidedJob] = ()
    """Those at risk. Listed only on request, since they may be all the jobs in a log."""
    seen: frozenset[Seen] = frozenset()
    blind: bool = False
    """Whether a recorder said that it missed something."""
    of_tests: bool = False
    """Whether the recorder wrote some of the logs while tests ran."""

    @property
    def lines(self) -> int:
        return sum(file.lines for file in self.files if file.same_as is None)

    @property
    def lines_understood(self) -> int:
        return sum(file.lines_understood for file in self.files if file.same_as is None)

    @property
    def hit(self) -> int:
        """How many jobs were hit for certain."""
        return sum(map(surely_hit, self.findings))

    @property
    def maybe_hit(self) -> int:
        """How many other findings are at risk."""
        return sum(one.at_risk and not surely_hit(one) for one in self.findings)

    @property
    def exit_status(self) -> ExitStatus:
        if any(finding.certainty is not Certainty.SUSPECT for finding in self.findings):
            return ExitStatus.FOUND
        unreadable = any(file.problem for file in self.files)
        observed = self.jobs and self.selection_matches
        if self.findings or self.undecided or unreadable or self.blind or not observed:
            return ExitStatus.INCONCLUSIVE
        return ExitStatus.NOTHING_FOUND
