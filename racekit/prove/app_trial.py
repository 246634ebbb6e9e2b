"""One run of a real application's request and its jobs, with the probes as pause points."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from types import FrameType

from racekit.guard.project import Project
from racekit.lab import faults
from racekit.lab.faults import BrokerDown, Crashed, Injector
from racekit.lab.scheduling.scheduler import Abandoned, Actor, Scheduler
from racekit.lab.scheduling.search import Chooser
from racekit.lab.scheduling.steps import LOCAL, Footprint, Step
from racekit.lab.scheduling.threads import Threads
from racekit.probes import stream, units
from racekit.probes.links import Link, Statement
from racekit.probes.publications import Publication, running_job
from racekit.probes.sql import DATA_VERBS, Verb
from racekit.probes.transactions import Level
from racekit.prove.bodies import body_of, run_to_end
from racekit.prove.databases import CannotProve
from racekit.prove.stage import Stage


@dataclass(eq=False)
class _Player:
    actor: Actor
    is_request: bool
    backends: dict[Link, int] = field(default_factory=dict)
    has_committed: bool = False
    dead: bool = False
    children: int = 0
    publishing: Publication | None = None
    stored_in: Level | None = None
    """Where a table queue inserted the job that is being published."""


_playing: ContextVar[_Player | None] = ContextVar("racekit_app_player", default=None)


class AppTrial(stream.Listener):
    def __init__(
        self, stage: Stage, project: Project, injector: Injector, choose: Chooser, timeout: float
    ) -> None:
        self.injector = injector
        self.actors: list[str] = []
        self.timeline: list[tuple[str, str]] = []
        self.request_error: BaseException | None = None
        self.met_an_eager_job = False
        self._stage, self._project, self._threads = stage, project, Threads()
        self._obstacle: CannotProve | None = None
        self.scheduler = Scheduler(self, self._threads, choose, timeout)
        self.blockers, self.cancel = stage.blockers, stage.end_backend

    def run(self, action: Callable[[], object]) -> None:
        self._spawn("request", "the request", action)
        try:
            with stream.listening(self):
                self.scheduler.run()
        finally:
            self._threads.close()
        if self._obstacle:
            raise self._obstacle

    def locate(self, frame: FrameType | None) -> str:
        while frame and not self._project.owns(frame.f_code):
            frame = frame.f_back
        return f" at {self._project.place_at(frame.f_code, frame.f_lineno)}" if frame else ""

    def on_blocked(self, actor: Actor, holders: list[Actor]) -> None:
        self.timeline.append((actor.title, f"waits for a lock that {holders[0].title} holds"))

    def before_statement(self, statement: Statement) -> None:
        player, link = _playing.get(), statement.link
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
            self._tell(player, _shortened(statement.sql))
        exposed = Verb.COMMIT in verbs and player.is_request
        if exposed and self.injector.strikes(faults.ROLLBACK, player.actor.name):
            self._tell(player, "its connection is lost, so the commit fails")
            self._stage.end_backend(player.backends[link])

    def after_statement(self, statement: Statement) -> None:
        if (player := _playing.get()) and statement.link in player.backends:
            self.scheduler.returned(player.actor)
            verbs = {command.verb for command in statement.commands}
            at_once = Verb.WRITE in verbs and statement.link.transaction is None
            player.has_committed |= not statement.error and (at_once or Verb.COMMIT in verbs)

    def before_publish(self, publication: Publication) -> None:
        if (player := _playing.get()) is None or publication.category != "job":
            return
        self._pause(player, f"enqueue {publication.job}", LOCAL)
        if not publication.stored_by and self.injector.strikes(faults.BROKER_DOWN, "broker"):
            self._tell(player, f"the broker refuses {publication.job}")
            raise BrokerDown("racekit made the broker refuse this job")
        player.publishing, player.stored_in = publication, None
        # The real call goes ahead where it can, since something beneath it may defer the job.
        publication.suppressed = publication.job in self._stage.eager_jobs

    def on_start(self, unit: units.Unit) -> None:
        if unit.job and (player := _playing.get()) and player.publishing:
            self._stage.eager_jobs.add(player.publishing.job)
            player.publishing, self.met_an_eager_job = None, True

    def on_postponed(self) -> None:
        if player := _playing.get():
            player.publishing = None

    def on_commit_hook(self, hook: object) -> None:
        player = _playing.get()
        if player and player.publishing and not player.publishing.parts:
            player.publishing = None

    def after_publish(self, publication: Publication) -> None:
        if (player := _playing.get()) is None or player.publishing is not publication:
            return
        player.publishing, level = None, player.stored_in
        for job in () if publication.error else publication.parts or [publication]:
            player.children += 1
            self._tell(player, f"enqueues {job.job}")
            with self._noting_obstacles():
                name = f"{player.actor.name}.{player.children}"
                deliver = partial(self._deliver, name, job, body_of(job))
            if job.stored_by and level:
                level.transaction.root.on_close.append(partial(_unless_undone, level, deliver))
            else:
                deliver()

    def _deliver(
        self, name: str, job: Publication, fresh: Callable[[], Callable[[], object]]
    ) -> None:
        def work() -> None:
            player = _playing.get()
            assert player is not None
            try:
                with running_job(job):
                    run_to_end(fresh())
                self._risk_crash(player)
            finally:
                if player.dead:
                    self._deliver(f"{name}#2", job, fresh)

        self._spawn(name, job.job.rpartition(".")[2], work)

    def _spawn(self, name: str, title: str, body: Callable[[], object]) -> None:
        def live() -> None:
            _playing.set(player := _Player(actor, is_request=name == "request"))
            try:
                self._tell(player, "starts")
                run_to_end(body)
                self._tell(player, "ends")
            except (Crashed, CannotProve, Abandoned):
                pass
            except BaseException as error:
                self._tell(player, f"raises {error!r:.100}")
                self.request_error = error if player.is_request else self.request_error
            finally:
                _playing.set(None)
                self._leave(player)

        actor = Actor(name, title, live, Step(name, f"start {title}"))
        self.actors.append(name)
        self.scheduler.spawn(actor)

    def _leave(self, player: _Player) -> None:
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
        self, player: _Player, label: str, footprint: Footprint, *, cleanup: bool = False
    ) -> None:
        if not cleanup:
            self._risk_crash(player)
        # Until there is a job there is only one order, whatever caches make the request do.
        if len(self.actors) > 1:
            self.scheduler.pause(
                player.actor, Step(player.actor.name, label, footprint), cleanup=cleanup
            )

    def _risk_crash(self, player: _Player) -> None:
        fault = faults.CRASH_AFTER_COMMIT if player.is_request else faults.WORKER_CRASH
        exposed = player.has_committed or not player.is_request
        if not player.dead and exposed and self.injector.strikes(fault, player.actor.name):
            player.dead = True
            self._tell(player, "its process dies")
        if player.dead:
            raise Crashed

    def _tell(self, player: _Player, what: str) -> None:
        self.timeline.append((player.actor.title, what + self.locate(sys._getframe())))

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


def _shortened(sql: str) -> str:
    text = " ".join(sql.replace('"', "").split())
    _, found, rest = text.partition(" FROM ")
    text = f"SELECT ... FROM {rest}" if found and text.startswith("SELECT") else text
    return text if len(text) <= 70 else f"{text[:67]}..."
