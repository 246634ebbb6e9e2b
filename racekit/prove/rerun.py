"""One more run of a test, in which the flagged job is run at the moments that matter."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from racekit.events import EventKind
from racekit.guard import explain
from racekit.guard.guard import Guard
from racekit.guard.results import GuardFinding
from racekit.probes import stream
from racekit.probes.links import Link, Statement
from racekit.probes.publications import Publication
from racekit.probes.transactions import Level
from racekit.prove.copies.privacy import Privacy
from racekit.prove.databases import CannotProve
from racekit.prove.job_runs import JobRun, JobRunner, body_of
from racekit.prove.real_commits import RealCommits
from racekit.rule.project import Role


class Rerun(stream.Listener):
    """With `rollback`, the transaction is undone. The job's own writes always are."""

    def __init__(
        self, guard: Guard, finding: GuardFinding, privacy: Privacy, *, rollback: bool
    ) -> None:
        self.at_enqueue: JobRun | None = None
        self.afterwards: list[JobRun] = []
        self.obstacle: str | None = None
        self.failure: str | None = None
        """What the test failed with. It may well fail, since its job is taken away."""
        self.arguments: list[object] = []
        self._guard, self._finding, self._rollback = guard, finding, rollback
        by_test = guard.project.role_of_file(finding.evidence.calls[0].file) is Role.TEST
        self._commits = RealCommits(guard.watcher, privacy, test_is_the_application=by_test)
        self._runner = JobRunner(self._commits.databases)
        self._level: Level | None = None
        self._job: Callable[[], Callable[[], object]] | None = None
        self._busy = False

    def before_statement(self, statement: Statement) -> None:
        with self._turn() as ours:
            if ours:
                self._commits.before_statement(statement)

    def before_publish(self, publication: Publication) -> None:
        with self._turn() as ours:
            if not ours or self._job or (level := self._flagged(publication)) is None:
                return
            self._commits.take_on(level.transaction.link)
            self._level, self._job, publication.suppressed = level, body_of(publication), True
            job = next(iter(publication.parts), publication)
            self.arguments = [*job.args, *job.kwargs.values()]
            if self._rollback:
                self._commits.doomed = level
            else:
                self._commits.commit_arrangements()
                self.at_enqueue = self._runner.run(self._job())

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
        assert level is not None and self._job is not None
        if level.rolled_back and not self._rollback:
            raise CannotProve("its transaction rolled back when the test was run again")
        # Twice, to learn which values differ between any two runs.
        self.afterwards = [self._runner.run(self._job()) for _ in range(1 if self._rollback else 2)]

    def _flagged(self, publication: Publication) -> Level | None:
        watcher, project = self._guard.watcher, self._guard.project
        enqueue, journal = watcher.publishing.get(publication), watcher.journal()
        if enqueue is None or journal is None:
            return None
        calls = explain.calls_of(enqueue, journal, project)
        if list(map(project.place, calls[:2])) != self._finding.evidence.calls[:2]:
            return None
        if publication.job != self._finding.job:
            return None
        levels = list(filter(None, (journal.application_level(c) for c in enqueue.chains)))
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
