"""Judges an application's trial. Its check finds the harm, and the order of events names it."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from racekit.events import Site
from racekit.findings import Certainty, Finding, Kind, first_kind
from racekit.lab.outcomes import LabEvidence, LabFinding, severity
from racekit.lab.scenario import describe
from racekit.probes.sql import words
from racekit.probes.transactions import Level
from racekit.prove.job_runs import run_to_end


@dataclass(frozen=True)
class Use:
    """A statement of a job's that has returned."""

    moment: int
    sql: str
    site: Site | None


@dataclass(eq=False)
class JobHistory:
    """One enqueue and all that came of it. `enqueued` and `starts` are places in the timeline."""

    id: str
    name: str
    enqueued: int
    enqueued_at: Site | None = None
    opened_at: Site | None = None
    uncommitted: list[Level] = field(default_factory=list)
    """Where its enqueuer had uncommitted writes when it was published."""
    arguments: str = ""
    lost: bool = False
    is_a_repeat: bool = False
    """It is one job more than the requests enqueue in turn, and the twin of an earlier one."""
    starts: list[int] = field(default_factory=list)
    uses: list[Use] = field(default_factory=list)
    early_use: Use | None = None

    def note_enqueuers_commit(self, tables: set[str | None]) -> None:
        """The enqueuer has only now committed to these tables, so earlier uses may be too early.

        Prefer one that names such a table. Any other may still have read it, as through a view.
        """
        bare = {table.rpartition(".")[2] for table in tables if table}
        naming = (use for use in self.uses if bare & {w.strip('"') for w in words(use.sql)})
        self.early_use = self.early_use or next(naming, None) or next(iter(self.uses), None)

    def judge(self, failed_check: str | None) -> tuple[LabFinding, int | None]:
        """What became of the job, and the moment that went wrong."""
        applies: dict[Kind, object] = {Kind.LATENT: self.uncommitted}
        # Only the application's own check can say that there was harm.
        if failed_check:
            applies[Kind.PHANTOM] = any(level.undone for level in self.uncommitted)
            applies[Kind.LOST] = self.lost
            applies[Kind.EARLY] = self.early_use
            applies[Kind.DUPLICATE] = len(self.starts) > 1 or self.is_a_repeat
        kind = first_kind(applies)
        culprit, read_at = self.enqueued if kind else None, None
        if kind is Kind.EARLY and self.early_use:
            culprit, read_at = self.early_use.moment, self.early_use.site
        elif kind is Kind.DUPLICATE:
            culprit = self.starts[-1]
        finding = Finding(
            kind,
            # Nothing declares which write the job depends on, or why the check failed.
            Certainty.LIKELY,
            self.name,
            LabEvidence(failed_check, read_at=read_at),
            job_id=self.id,
            site=self.enqueued_at,
            opened_at=self.opened_at,
        )
        return finding, culprit


class AppJudge:
    def __init__(self, check: Callable[[], object], usual_jobs: Counter[str]) -> None:
        """`usual_jobs` counts, by name, those that the action enqueues when no fault strikes."""
        self._check, self._usual_jobs = check, usual_jobs
        self.jobs: list[JobHistory] = []
        self.failure: BaseException | None = None
        self.findings: list[LabFinding] = []
        self.culprit: int | None = None
        """The moment at which the worst finding went wrong."""

    def note_cut_off(self, moment: int) -> None:
        """A fault stopped an enqueuer whose writes stand, so the usual jobs it missed are lost."""
        missed = self._usual_jobs - Counter(job.name for job in self.jobs)
        self.jobs += [JobHistory("", name, moment, lost=True) for name in missed]

    def decide(self, request_error: BaseException | None) -> None:
        """`request_error` is one that no fault explains. It fails the trial without the check."""
        if request_error:
            self.failure = AssertionError(f"the request raised {request_error!r}")
        else:
            self.failure = self._run_check()
        failed_check = describe(self.failure) if self.failure else None
        self._note_repeats()
        judged = [job.judge(failed_check) for job in self.jobs]
        if failed_check and all(finding.kind in (None, Kind.LATENT) for finding, _ in judged):
            # The failure is a fact, and it belongs to no one job.
            violation = Finding(Kind.VIOLATION, Certainty.PROVEN, "", LabEvidence(failed_check))
            judged = [job.judge(None) for job in self.jobs] + [(violation, None)]
        judged = judged or [(Finding(None, Certainty.LIKELY, "", LabEvidence(None)), None)]
        self.findings = [finding for finding, _ in judged]
        _, self.culprit = min(judged, key=lambda pair: severity(pair[0]))

    def _note_repeats(self) -> None:
        extra, seen = Counter(job.name for job in self.jobs) - self._usual_jobs, set()
        for job in self.jobs:
            call = job.name, job.arguments
            job.is_a_repeat = bool(
                self._usual_jobs and job.starts and call in seen and extra[job.name]
            )
            seen.add(call)

    def _run_check(self) -> BaseException | None:
        try:
            answer = run_to_end(self._check)
        except BaseException as error:
            if not _is_failure(error):
                raise
            return error
        holds = answer is None or answer
        return None if holds else AssertionError(f"the check returned {answer!r}")


def _is_failure(error: BaseException) -> bool:
    """Whether the error means that the check failed.

    `pytest.fail` and `pytest.raises` raise a BaseException. `pytest.xfail` raises a subclass of
    it, which must pass through.
    """
    pytest = sys.modules.get("pytest")
    return isinstance(error, Exception) or bool(pytest and type(error) is pytest.fail.Exception)
