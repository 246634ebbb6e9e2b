"""One run of a real application's request and its jobs, with the probes as pause points."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from types import FrameType
from typing import Any, Self

from racekit.errors import RacekitError
from racekit.events import EventKind
from racekit.lab import faults
from racekit.lab.faults import BrokerDown, Crashed, Injector
from racekit.lab.isolation import Isolation
from racekit.lab.outcomes import Schedule, Story
from racekit.lab.scenario import describe
from racekit.lab.scheduling.scheduler import Abandoned, Actor, on_new_thread
from racekit.lab.scheduling.search import Chooser
from racekit.lab.scheduling.steps import EVERYTHING, LOCAL, Footprint, Step
from racekit.lab.scheduling.tokens import APPLICATION
from racekit.lab.trial import Trial
from racekit.probes import stream, units
from racekit.probes.links import Link, Statement
from racekit.probes.publications import Publication, Turn, running_job
from racekit.probes.sql import DATA_VERBS, Verb
from racekit.probes.transactions import Level
from racekit.prove import tenants
from racekit.prove.app.judge import AppJudge, JobHistory, Use
from racekit.prove.app.player import AppNarrator, AppPlayer, playing, shortened
from racekit.prove.app.stage import Stage
from racekit.prove.bodies import body_of, turns_of
from racekit.prove.confinement import jobs
from racekit.prove.databases import CannotProve
from racekit.prove.job_runs import run_to_end

_ENDINGS = {Verb.COMMIT: EventKind.COMMIT, Verb.ROLLBACK: EventKind.ROLLBACK}
# A replay token has one digit for the number of requests.
_MOST_ACTIONS = 9


Callback = Callable[[], object]


class Application:
    def __init__(
        self, action: Callback | Sequence[Callback], check: Callback, reset: Callback = lambda: None
    ) -> None:
        """Several actions run at the same time, as requests of their own."""
        self.actions: list[Any] = list(action) if isinstance(action, list | tuple) else [action]
        self.check, self.reset = check, reset
        if not 1 <= len(self.actions) <= _MOST_ACTIONS:
            raise RacekitError(
                f"racekit needs 1 to {_MOST_ACTIONS} actions, not {len(self.actions)}."
            )
        named = [("action", each) for each in self.actions] + [("check", check), ("reset", reset)]
        for name, value in named:
            if not callable(value):
                raise RacekitError(f"racekit needs a function as {name}, not {value!r:.60}.")
            if inspect.isgeneratorfunction(value) or inspect.isasyncgenfunction(value):
                raise RacekitError(
                    f"racekit needs a function without yield as {name}, or it never runs."
                )


class AppTrial(Trial[AppPlayer], stream.Listener):
    narrator: AppNarrator

    def __init__(
        self,
        application: Application,
        stage: Stage,
        judge: AppJudge,
        narrator: AppNarrator,
        injector: Injector,
        choose: Chooser,
        timeout: float,
    ) -> None:
        # A reused thread would hand its thread-local session or connection to the next actor.
        super().__init__(injector, choose, on_new_thread, timeout, len(application.actions))
        self._application, self._stage = application, stage
        self.judge, self.narrator = judge, narrator
        self.blockers, self.cancel = stage.blockers, stage.end_backend
        self.messages: set[str] = set()
        """Those that were sent. They have no body here, so they are no steps."""
        self.ran_inline: set[str] = set()
        """The jobs that ran inside their enqueue call, where no order can be tried."""
        self._waiting: dict[Turn, tuple[JobHistory, Callable[[], None]]] = {}
        """The later jobs of chains, until those before them have succeeded."""
        self._results: dict[Turn, object] = {}
        self._failed_commit: Statement | None = None
        self._interrupted: tuple[AppPlayer, int] | None = None
        """The player that a fault stopped, and the moment."""

    def play(self) -> Self:
        self._stage.reset()
        run_to_end(self._application.reset)
        with stream.listening(self):
            self._run_actors()
        self._stage.privacy.raise_obstacle()
        self._raise_fatal_error()
        return self

    def conclude(self) -> Self:
        if self._interrupted:
            player, moment = self._interrupted
            if player.has_committed:
                self.judge.note_cut_off(moment)
        self.judge.decide(None if self.injector.struck else self.request_error)
        # A check that was refused its connection has checked nothing.
        self._stage.privacy.raise_obstacle()
        return self

    def schedule(self) -> Schedule:
        return Schedule(self._token(APPLICATION, Isolation.READ_COMMITTED), self.judge.findings)

    def story(self) -> Story:
        moments = enumerate(self.narrator.moments)
        marked = [replace(moment, culprit=n == self.judge.culprit) for n, moment in moments]
        return Story(self.schedule(), marked, events=[])

    def locate(self, frame: FrameType | None) -> str:
        site = self.narrator.site(frame)
        return f" at {site}" if site else ""

    def on_boundary(self, kind: EventKind, link: Link, savepoint: str | None) -> None:
        if (player := playing.get()) is None or not link.physical:
            return
        if kind is EventKind.BEGIN:
            player.opened_at[link] = self.narrator.source_line()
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
        with self.fatal_errors(CannotProve):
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
            player.sending = self.narrator.tell(player, shortened(statement.sql), ending)
        exposed = Verb.COMMIT in verbs and player.is_request
        if exposed and self.injector.strikes(faults.ROLLBACK, player.actor.name):
            self.narrator.tell(
                player, "its connection is lost, so the commit fails", EventKind.CRASH
            )
            self._stage.end_backend(player.backends[link])
            self._failed_commit = statement
            # The probes would see only that the COMMIT got no answer.
            if link.transaction:
                link.transaction.doomed = True

    def after_statement(self, statement: Statement) -> None:
        if (player := playing.get()) and statement.link in player.backends:
            self.scheduler.returned(player.actor, statement.error)
            if statement is self._failed_commit and statement.link.library == "Django":
                # Django answers a failed COMMIT with a ROLLBACK. The probes do not report it, as
                # the transaction is over, but replay tokens count it as a step.
                self._pause(player, "ROLLBACK", LOCAL, cleanup=True)
            verbs = {command.verb for command in statement.commands}
            at_once = Verb.WRITE in verbs and statement.link.transaction is None
            player.has_committed |= not statement.error and (at_once or Verb.COMMIT in verbs)
            if player.job and verbs & DATA_VERBS:
                player.job.uses.append(
                    Use(player.sending, statement.sql, self.narrator.source_line())
                )

    def before_publish(self, publication: Publication) -> None:
        if publication.category != "job":
            return
        if publication.route:
            self.messages.add(publication.job)
            if player := playing.get():
                self.narrator.tell(player, f"sends {publication.job}, whose consumer is not run")
            return
        if (player := playing.get()) is None:
            self.fail(
                CannotProve(
                    f"{publication.job} was enqueued on a thread that racekit cannot steer. "
                    "Have the action call the code that the thread runs"
                )
            )
            return
        self._pause(player, f"enqueue {publication.job}", LOCAL)
        if not publication.stored_by and self.injector.strikes(faults.BROKER_DOWN, "broker"):
            refusal = self.narrator.tell(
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
            self.ran_inline.add(player.publishing.job)
            player.publishing = None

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
        if publication.error:
            return
        with self.fatal_errors(CannotProve):
            for turn in turns_of(publication):
                history = self._note_enqueue(player, turn)
                if turn.after:
                    self._waiting[turn] = history, tenants.entrance(turn.job)
                    continue
                deliver = partial(self._deliver, history, turn, body_of(turn.job))
                if turn.job.stored_by and level:
                    # Its row commits with whatever else that connection has written.
                    own = level.transaction
                    history.uncommitted = [
                        x for x in history.uncommitted if x.transaction is not own
                    ]
                    own.root.on_close[turn] = partial(_unless_undone, level, deliver)
                else:
                    deliver()

    def _note_enqueue(self, player: AppPlayer, turn: Turn) -> JobHistory:
        job, job_id = turn.job, f"{player.actor.name}.{len(player.children) + 1}"
        text = f"chains {job.job} behind it" if turn.after else f"enqueues {job.job}"
        moment = self.narrator.tell(player, text, EventKind.PUBLISHED, job_id=job_id)
        history = JobHistory(job_id, job.job, moment, self.narrator.source_line())
        history.arguments = repr((job.args, job.kwargs))
        # A later job of a chain is exposed only through the first, which is judged for that.
        for link in player.written:
            if link.level and not turn.after:
                history.uncommitted.append(link.level)
                history.opened_at = player.opened_at.get(link)
        player.children.append(history)
        return history

    def _deliver(self, history: JobHistory, turn: Turn, fresh: Callable[[], Callback]) -> None:
        def work() -> None:
            player = playing.get()
            assert player is not None
            try:
                with running_job(turn.job), self._confined(turn.job):
                    result = run_to_end(fresh())
                self.risk_crash(player)
            finally:
                if player.dead:
                    self._deliver(history, turn, fresh)
            self._results[turn] = result
            self._deliver_those_behind(turn)

        if not history.starts:
            self.judge.jobs.append(history)
        # A fault strikes once, so no job has a third attempt.
        name = f"{history.id}#2" if history.starts else history.id
        self._spawn(name, turn.job.job.rpartition(".")[2], work, history)

    def _deliver_those_behind(self, done: Turn) -> None:
        for turn in [turn for turn in self._waiting if done in turn.after]:
            if all(earlier in self._results for earlier in turn.after):
                results = [self._results[earlier] for earlier in turn.after]
                job = turn.feed(turn.job, results) if turn.feed else turn.job
                with self.fatal_errors(CannotProve):
                    history, enter = self._waiting.pop(turn)
                    self._deliver(history, turn, body_of(job, enter))

    def _start_request(self, name: str, title: str) -> None:
        self._spawn(name, title, self._application.actions[len(self.actors)])

    def _spawn(self, name: str, title: str, body: Callback, job: JobHistory | None = None) -> None:
        actor = Actor(name, title, lambda: self._live(actor, body), Step(name, f"start {title}"))
        if job:
            namesakes = sum(other.title == title for other in self.players)
            lane = f"{title} {namesakes + 1}" if namesakes else title
            self.players[actor] = AppPlayer(actor, "worker", lane, job)
        else:
            self.players[actor] = AppPlayer(actor, "request", name, None)
        self.add_actor(actor)

    def _live(self, actor: Actor, body: Callback) -> None:
        playing.set(player := self.players[actor])
        job = player.job
        try:
            start = self.narrator.tell(player, "starts", EventKind.START, job.id if job else None)
            if job:
                job.starts.append(start)
            with jobs.following_this_thread():
                run_to_end(body)
            self.narrator.tell(player, "ends", EventKind.FINISH)
        except (Crashed, CannotProve, Abandoned):
            pass
        except BaseException as error:
            self.narrator.tell(player, f"raises {describe(error):.100}", EventKind.FINISH)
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
                    self.fail(CannotProve("the action left its writes uncommitted"))
        player.actor.backend = None
        if django := sys.modules.get("django.db"):
            with suppress(Exception):
                django.connections.close_all()

    def _pause(
        self, player: AppPlayer, label: str, footprint: Footprint, *, cleanup: bool = False
    ) -> None:
        # A lone actor has only one order, so its operations are not steps. Caches can then change
        # what the request does before its first enqueue, and a token still fits.
        if len(self.actors) > 1:
            self.pause(player, Step(player.actor.name, label, footprint), cleanup=cleanup)
        elif not cleanup:
            self.risk_crash(player)

    def _kill(self, player: AppPlayer) -> None:
        player.dead = True
        self._interrupted = player, len(self.narrator.moments)
        self.narrator.crashed(player)

    @contextmanager
    def _confined(self, job: Publication) -> Iterator[None]:
        """Confine the job. If that stops it, the check cannot judge it, so the trial fails."""
        confinement = jobs.Confinement()
        try:
            with jobs.confined(confinement):
                yield
        finally:
            confinement.wait_for_threads()
            if confinement.stopped:
                self.fail(
                    CannotProve(
                        f"{job.job} was stopped before it {confinement.stopped[0]}. Mock that "
                        "call, or keep the job's files in a temporary folder, such as tmp_path"
                    )
                )


def _unless_undone(level: Level, deliver: Callable[[], None]) -> None:
    if not level.undone:
        deliver()
