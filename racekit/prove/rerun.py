"""One more run of a test, in which the flagged job is run at the moments that matter."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from racekit.events import EventKind
from racekit.guard import explain
from racekit.guard.guard import Guard
from racekit.guard.results import GuardFinding
from racekit.probes import stream
from racekit.probes.links import Link, Statement
from racekit.probes.publications import Publication
from racekit.probes.transactions import Level
from racekit.prove.bodies import JobSequence, turns_of
from racekit.prove.caches import PrivateCaches
from racekit.prove.copies.privacy import Privacy
from racekit.prove.databases import CannotProve
from racekit.prove.job_runs import JobRun, JobRunner
from racekit.prove.real_commits import RealCommits, whole_results
from racekit.rule.project import Role


class Rerun(stream.Listener):
    """With `rollback`, the transaction is undone. The job's own writes always are."""

    def __init__(
        self,
        guard: Guard,
        finding: GuardFinding,
        privacy: Privacy,
        *,
        rollback: bool,
        in_fixture: bool,
    ) -> None:
        self.at_enqueue: JobRun | None = None
        self.afterwards: list[JobRun] = []
        self.obstacle: str | None = None
        self.failure: str | None = None
        """What the test failed with. It may well fail, since its job is taken away."""
        self.jobs: JobSequence | None = None
        self.needs_fixtures = False
        """A fixture enqueues, so its writes must be taken for the application's, in a new run."""
        self._guard, self._finding, self._rollback = guard, finding, rollback
        by_test = guard.project.role_of_file(finding.evidence.calls[0].file) is Role.TEST
        self._commits = RealCommits(
            guard,
            privacy,
            test_is_the_application=by_test,
            opened_in_fixture=finding.evidence.opener if in_fixture else None,
        )
        self._in_fixture, self._caches = in_fixture, PrivateCaches()
        self._runner = JobRunner(self._commits.databases, self._caches)
        self._level: Level | None = None
        self._busy = False

    @contextmanager
    def running(self) -> Iterator[None]:
        """Run the test in this block."""
        with (
            self._guard.discarding(),
            self._caches.in_place(),
            whole_results(),
            stream.listening(self),
        ):
            yield

    def before_statement(self, statement: Statement) -> None:
        with self._turn() as ours:
            if ours:
                self._commits.before_statement(statement)

    def after_statement(self, statement: Statement) -> None:
        with self._turn() as ours:
            if ours:
                self._commits.after_statement(statement)

    def before_publish(self, publication: Publication) -> None:
        with self._turn() as ours:
            if not ours or self.jobs or (level := self._flagged(publication)) is None:
                return
            self._commits.take_on(level.transaction.link)
            self.jobs = JobSequence(turns_of(publication))
            self._level, publication.suppressed = level, True
            if self._rollback:
                self._commits.doomed = level
            else:
                self._commits.commit_arrangements()
                self.at_enqueue = self._runner.run(self.jobs)

    def on_boundary(self, kind: EventKind, link: Link, savepoint: str | None) -> None:
        with self._turn() as ours:
            if ours:
                self._commits.on_boundary(kind)
                if self._level and self._level.closed:
                    self._run_afterwards()

    def on_test_end(self) -> None:
        with self._turn() as ours:
            if ours and self._level:
                self._commits.finish(self._level)
                self._run_afterwards()

    def _run_afterwards(self) -> None:
        level, self._level = self._level, None
        assert level is not None and self.jobs is not None
        if level.rolled_back and not self._rollback:
            raise CannotProve("its transaction rolled back when the test was run again")
        # Twice, to learn which values differ between any two runs.
        self.afterwards = [self._runner.run(self.jobs) for _ in range(1 if self._rollback else 2)]

    def _flagged(self, publication: Publication) -> Level | None:
        watcher, project = self._guard.watcher, self._guard.project
        enqueue, journal = watcher.publishing.get(publication), watcher.journal()
        if enqueue is None or journal is None:
            return None
        calls = explain.calls_of(enqueue, journal, project)
        if list(map(project.place, calls[:2])) != self._finding.evidence.calls[:2]:
            return None
        if publication.job != self._finding.job:
            # A canvas gets its whole name only once its generators have been read.
            names = {turn.job.job for turn in turns_of(publication)}
            if not (publication.turns and names <= set(self._finding.job.split(", "))):
                return None
        if journal.unit.kind == "fixture" and not self._in_fixture:
            self.needs_fixtures = True
            raise CannotProve("a fixture enqueues the job")
        levels = list(filter(None, (self._commits.outermost(journal, c) for c in enqueue.chains)))
        writing = [level for level in levels if journal.writes_in(level)]
        return next(iter(writing or levels), None)

    @contextmanager
    def _turn(self) -> Iterator[bool]:
        """Whether this event is the test's own. No failure here may reach the application."""
        if self._busy or self.obstacle:
            yield False
            return
        self._busy = True
        try:
            yield True
        except CannotProve as obstacle:
            self.obstacle = str(obstacle)
        except Exception as error:
            self.obstacle = f"making its commits real raised {error!r:.200}"
        finally:
            self._busy = False
