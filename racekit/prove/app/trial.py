"""One run of a real application's request and its jobs, with the probes as pause points."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import FrameType

from racekit.events import EventKind
from racekit.lab import faults
from racekit.lab.faults import BrokerDown, Crashed, Injector
from racekit.lab.messages import describe
from racekit.lab.scheduling.scheduler import Abandoned, Actor, Scheduler
from racekit.lab.scheduling.search import Chooser
from racekit.lab.scheduling.steps import EVERYTHING, LOCAL, Footprint, Step
from racekit.lab.scheduling.threads import on_new_thread
from racekit.probes import stream, units
from racekit.probes.links import Link, Statement
from racekit.probes.publications import Publication, running_job
from racekit.probes.sql import DATA_VERBS, Verb
from racekit.probes.transactions import Level
from racekit.prove.app.judge import JobHistory, Use
from racekit.prove.app.narrator import AppNarrator, shortened
from racekit.prove.app.player import AppPlayer, playing
from racekit.prove.app.stage import Stage
from racekit.prove.bodies import body_of, run_to_end
from racekit.prove.confinement import jobs
from racekit.prove.databases import CannotProve
from racekit.rule.project import Project

_ENDINGS = {Verb.COMMIT: EventKind.COMMIT, Verb.ROLLBACK: EventKind.ROLLBACK}


class AppTrial(stream.Listener):
    def __init__(
        self, stage: Stage, project: Project, injector: Injector, choose: Chooser, timeout: float
    ) -> None:
        self.injector = injector
        self.actors: list[str] = []
        self.jobs: list[JobHistory] = []
        self._narrator = AppNarrator(project)
        self.moments = self._narrator.moments
        self.request_error: BaseException | None = None
        self.met_an_eager_job = False
        self._stage = stage
        self._players: dict[Actor, AppPlayer] = {}
        self._interrupted: tuple[AppPlayer, int] | None = None
        self._obstacle: CannotProve | None = None
        # A used thread would hand its thread-local session or connection to the next actor.
        self.scheduler = Scheduler(self, on_new_thread, choose, timeout)
        self.blockers, self.cancel = stage.blockers, stage.end_backend

    @property
    def steps(self) -> list[Step]:
        return self.scheduler.taken

    @property
    def cut_off(self) -> int | None:
        """The moment at which a fault stopped an enqueuer whose writes stand."""
        player, moment = self._interrupted or (None, None)
        return moment if player and player.has_committed else None

    def run(self, action: Callable[[], object]) -> None:
        self._spawn("request", "request", action)
        with stream.listening(self):
            self.scheduler.run()
        self._stage.privacy.raise_obstacle()
        if self._obstacle:
            raise self._obstacle

    def locate(self, frame: FrameType | None) -> str:
        site = self._narrator.site(frame)
        return f" at {site}" if site else ""

    def on_blocked(self, actor: Actor, holders: list[Actor]) -> None:
        self._narrator.tell(self._players[actor], f"waits for a lock that {holders[0].title} holds")

    def on_boundary(self, kind: EventKind, link: Link, savepoint: str | None) -> None:
        if (player := playing.get()) is None or not link.physical:
            return
        if kind is EventKind.BEGIN:
            player.opened_at[link] = self._narrator.source_line()
        elif kind is EventKind.COMMIT:
            player.note_commit(player.written.pop(link, set()))
        elif kind is EventKind.ROLLBACK:
            player.written.pop(link, None)

    def on_write(self, statement: Statement, table: str | None) -> None:
        if (player := playing.get()) is None or statement.link not in player.backends:
            return
        if statement.link.transaction:
            player.written.setdefault(statement.link, set()).add(table)
        else:
            player.note_commit({table})

    def before_statement(self, statement: Statement) -> None:
        player, link = playing.get(), statement.link
        verbs = {command.verb for command in statement.commands}
        if player is None or not verbs or not link.physical or verbs <= {Verb.BEGIN}:
            return
        # Django and SQLAlchemy set a new connection up through the bare driver.
        if link.dbapi_connection() is None and Verb.WRITE not in verbs:
            return
        with self._noting_obstacles():
            if link not in player.backends:
                player.backends[link] = self._stage.join(link)
        player.actor.backend = player.backends[link]
        cleanup = not verbs & {*DATA_VERBS, Verb.COMMIT}
        if player.publishing:
            player.stored_in = link.level
        footprint = self._stage.footprint(statement)
        self._pause(player, statement.commands[0].verb.name, footprint, cleanup=cleanup)
        if not cleanup or Verb.ROLLBACK in verbs:
            ending = _ENDINGS.get(statement.commands[0].verb)
            player.sending = self._narrator.tell(player, shortened(statement.sql), ending)
        exposed = Verb.COMMIT in verbs and player.is_request
        if exposed and self.injector.strikes(faults.ROLLBACK, player.actor.name):
            self._narrator.tell(
                player, "its connection is lost, so the commit fails", EventKind.CRASH
            )
            self._stage.end_backend(player.backends[link])
            # The probes would see only that the COMMIT got no answer.
            if link.transaction:
                link.transaction.doomed = True

    def after_statement(self, statement: Statement) -> None:
        if (player := playing.get()) and statement.link in player.backends:
            self.scheduler.returned(player.actor, statement.error)
            verbs = {command.verb for command in statement.commands}
            at_once = Verb.WRITE in verbs and statement.link.transaction is None
            player.has_committed |= not statement.error and (at_once or Verb.COMMIT in verbs)
            if player.job and verbs & DATA_VERBS:
                player.job.uses.append(
                    Use(player.sending, statement.sql, self._narrator.source_line())
                )

    def before_publish(self, publication: Publication) -> None:
        if publication.category != "job":
            return
        if (player := playing.get()) is None:
            self._obstacle = CannotProve(
                f"{publication.job} was enqueued on a thread that racekit cannot steer. Have the "
                "action call the code that the thread runs"
            )
            return
        self._pause(player, f"enqueue {publication.job}", LOCAL)
        if not publication.stored_by and self.injector.strikes(faults.BROKER_DOWN, "broker"):
            refusal = self._narrator.tell(
                player, f"the broker refuses {publication.job}", EventKind.CRASH
            )
            self._interrupted = player, refusal
            raise BrokerDown("racekit made the broker refuse this job")
        player.publishing, player.stored_in = publication, None
        # The real call goes ahead where it can, since something beneath it may defer the job.
        publication.suppressed = publication.job in self._stage.eager_jobs

    def on_start(self, unit: units.Unit) -> None:
        if unit.job and (player := playing.get()) and player.publishing:
            self._stage.eager_jobs.add(player.publishing.job)
            player.publishing, self.met_an_eager_job = None, True

    def on_postponed(self) -> None:
        if player := playing.get():
            player.publishing = None

    def on_commit_hook(self, hook: object) -> None:
        player = playing.get()
        if player and player.publishing and not player.publishing.parts:
            player.publishing = None

    def after_publish(self, publication: Publication) -> None:
        if (player := playing.get()) is None or player.publishing is not publication:
            return
        player.publishing, level = None, player.stored_in
        for job in () if publication.error else publication.parts or [publication]:
            history = self._note_enqueue(player, job)
            with self._noting_obstacles():
                deliver = partial(self._deliver, history, job, body_of(job))
            if job.stored_by and level:
                # Its row commits with whatever else that connection has written.
                own = level.transaction
                history.uncommitted = [x for x in history.uncommitted if x.transaction is not own]
                own.root.on_close[job] = partial(_unless_undone, level, deliver)
            else:
                deliver()

    def _note_enqueue(self, player: AppPlayer, job: Publication) -> JobHistory:
        job_id = f"{player.actor.name}.{len(player.children) + 1}"
        moment = self._narrator.tell(
            player, f"enqueues {job.job}", EventKind.PUBLISHED, job_id=job_id
        )
        history = JobHistory(job_id, job.job, moment, self._narrator.source_line())
        for link in player.written:
            if link.level:
                history.uncommitted.append(link.level)
                history.opened_at = player.opened_at.get(link)
        player.children.append(history)
        return history

    def _deliver(
        self, history: JobHistory, job: Publication, fresh: Callable[[], Callable[[], object]]
    ) -> None:
        def work() -> None:
            player = playing.get()
            assert player is not None
            try:
                with running_job(job), self._confined(job):
                    run_to_end(fresh())
                self._risk_crash(player)
            finally:
                if player.dead:
                    self._deliver(history, job, fresh)

        if not history.starts:
            self.jobs.append(history)
        name = history.id + "#2" * len(history.starts)
        self._spawn(name, job.job.rpartition(".")[2], work, history)

    def _spawn(
        self, name: str, title: str, body: Callable[[], object], job: JobHistory | None = None
    ) -> None:
        start = Step(name, f"start {title}")
        actor = Actor(name, title if job else "the request", lambda: self._live(actor, body), start)
        namesakes = sum(other.title == title for other in self._players)
        self._players[actor] = AppPlayer(
            actor, f"{title} {namesakes + 1}" if namesakes else title, job
        )
        self.actors.append(name)
        self.scheduler.spawn(actor)

    def _live(self, actor: Actor, body: Callable[[], object]) -> None:
        playing.set(player := self._players[actor])
        job = player.job
        try:
            start = self._narrator.tell(player, "starts", EventKind.START, job.id if job else None)
            if job:
                job.starts.append(start)
            with jobs.following_this_thread():
                run_to_end(body)
            self._narrator.tell(player, "ends", EventKind.FINISH)
        except (Crashed, CannotProve, Abandoned):
            pass
        except BaseException as error:
            self._narrator.tell(player, f"raises {describe(error):.100}", EventKind.FINISH)
            self.request_error = error if player.is_request else self.request_error
        finally:
            playing.set(None)
            if job and not job.uses:
                # It may have read where no probe sees, as through the bare driver or a service.
                self.scheduler.widen(Footprint(reads=EVERYTHING))
            self._leave(player)

    def _leave(self, player: AppPlayer) -> None:
        for link, backend in player.backends.items():
            if (transaction := link.open_transaction()) and transaction.has_written:
                self._stage.end_backend(backend)
                if player.is_request and not (player.dead or self.request_error):
                    self._obstacle = CannotProve("the action left its writes uncommitted")
        player.actor.backend = None
        if django := sys.modules.get("django.db"):
            with suppress(Exception):
                django.connections.close_all()

    def _pause(
        self, player: AppPlayer, label: str, footprint: Footprint, *, cleanup: bool = False
    ) -> None:
        if not cleanup:
            self._risk_crash(player)
        # Until there is a job there is only one order, whatever caches make the request do.
        if len(self.actors) > 1:
            self.scheduler.pause(
                player.actor, Step(player.actor.name, label, footprint), cleanup=cleanup
            )

    def _risk_crash(self, player: AppPlayer) -> None:
        fault = faults.CRASH_AFTER_COMMIT if player.is_request else faults.WORKER_CRASH
        exposed = player.has_committed or not player.is_request
        if not player.dead and exposed and self.injector.strikes(fault, player.actor.name):
            player.dead = True
            self._interrupted = (
                player,
                self._narrator.tell(player, "its process dies", EventKind.CRASH),
            )
        if player.dead:
            raise Crashed

    @contextmanager
    def _confined(self, job: Publication) -> Iterator[None]:
        """The check cannot judge a job that was stopped, so that is an obstacle."""
        confinement = jobs.Confinement()
        try:
            with jobs.confined(confinement):
                yield
        finally:
            confinement.wait_for_threads()
            if confinement.stopped:
                self._obstacle = CannotProve(
                    f"{job.job} was stopped before it {confinement.stopped[0]}. Mock that call, "
                    "or keep the job's files in a temporary folder, such as tmp_path"
                )

    @contextmanager
    def _noting_obstacles(self) -> Iterator[None]:
        """The application may swallow the error."""
        try:
            yield
        except CannotProve as obstacle:
            self._obstacle = obstacle
            raise


def _unless_undone(level: Level, deliver: Callable[[], None]) -> None:
    if not level.undone:
        deliver()
