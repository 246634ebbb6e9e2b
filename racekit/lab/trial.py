"""One run of a scenario: the request, the broker and the workers, under one schedule."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from types import FrameType
from typing import Any

import psycopg
from psycopg import Connection

from racekit.errors import RacekitError
from racekit.lab import players
from racekit.lab.bench import REQUEST, Bench
from racekit.lab.faults import Fault, RequestFailed
from racekit.lab.holds import Holds
from racekit.lab.ledger import Ledger, Record
from racekit.lab.narrator import Narrator
from racekit.lab.players import Player
from racekit.lab.scenario import JobContext, ScriptError, Sent
from racekit.lab.scheduler import Abandoned, Actor, Scheduler
from racekit.lab.scripts import failure
from racekit.lab.search import Chooser
from racekit.lab.steps import Footprint, Step
from racekit.lab.strategies import Retry, Strategy
from racekit.lab.unsteered import Unsteered

Results = dict[tuple[str, str, str], object]


@dataclass(frozen=True)
class Conditions:
    strategy: Strategy
    timeout: float
    holds: Holds = field(default_factory=Holds)
    reference: Results = field(default_factory=dict)
    """What each job's reads returned when it ran after the commit."""


class Trial:
    def __init__(
        self,
        bench: Bench,
        conditions: Conditions,
        fault: Fault,
        choose: Chooser | None,
        narrator: Narrator | None = None,
    ) -> None:
        self.bench, self.conditions, self.fault, self.narrator = bench, conditions, fault, narrator
        self.ledger = Ledger(bench)
        self.results: Results = {}
        self.actors: list[str] = []
        self.request_error: BaseException | None = None
        self._fatal: BaseException | None = None
        timeout = conditions.timeout + sum(conditions.holds.seconds.values())
        self.scheduler = (
            Scheduler(self, bench.threads, choose, timeout)
            if choose
            else Unsteered(bench.threads, timeout)
        )
        self.blockers, self.cancel = bench.blockers, bench.cancel

    def run(self) -> None:
        self.bench.reset()
        if self.narrator:
            self.narrator.begin(self.bench)
        self._spawn(REQUEST, "the request", self._request)
        self.scheduler.run()
        if self._fatal:
            raise self._fatal
        self.ledger.judge()
        if self.narrator:
            self.narrator.end()

    def locate(self, frame: FrameType | None) -> str:
        site = self.bench.script.site_of(frame)
        return f" at {self.bench.script.path.name}:{site.line}" if site else ""

    def on_blocked(self, actor: Actor, holders: list[Actor]) -> None:
        if self.narrator:
            self.narrator.blocked(actor, holders)

    def publish(self, record: Record, *, delay: float = 0, attempt: int = 1) -> None:
        player = _playing()
        self.conditions.holds.at("before-enqueue")
        footprint = Footprint(reads=self.bench.catalog.bit(record.watch.table))
        step = Step(player.actor.name, f"enqueue {record.job.name}", footprint)
        self.scheduler.pause(player.actor, step)
        self.ledger.note_published(record)
        if self.narrator:
            self.narrator.published(player, record, attempt, delay)
        work = partial(self._work, record, attempt)
        self._spawn(f"{record.id}#{attempt}", f"the job {record.job.name}", work, delay)
        self.conditions.holds.at("after-enqueue")

    def perform(self, record: Record, attempt: int) -> None:
        """Run the job on the current player's thread and connection."""
        player = _playing()
        outer = player.record, player.attempt, player.enqueuing
        player.record, player.attempt, player.enqueuing = record, attempt, False
        record.started = True
        if self.narrator:
            self.narrator.started(player)
        db = player.lane.connection
        context = JobContext(db, db, self._send, self._enqueue)
        try:
            self.conditions.strategy.before_job(_Call(self, record, db), context, attempt)
            record.job.function(context, *record.args)
        finally:
            if outer[2]:
                player.record, player.attempt, player.enqueuing = outer

    def _spawn(
        self, name: str, title: str, body: Callable[[Player], None], delay: float = 0
    ) -> None:
        def live() -> None:
            try:
                lane = self.bench.borrow(worker=name != REQUEST)
                actor.backend = lane.backend
                player = Player(self, actor, lane)
                players.current.set(player)
                try:
                    body(player)
                finally:
                    actor.backend = None
                    self.bench.give_back(lane)
            except Exception as error:
                self._fatal = self._fatal or error

        actor = Actor(name, title, live, Step(name, f"start {title}"))
        self.actors.append(name)
        self.scheduler.spawn(actor, delay)

    def _request(self, player: Player) -> None:
        function = self.bench.script.scenario.request_function
        assert function is not None
        error = self._transact(player, partial(function, player.lane.connection, self._enqueue))
        self.request_error = error
        if error and self.narrator and not isinstance(error, RequestFailed):
            self.narrator.request_failed(player, error)

    def _work(self, record: Record, attempt: int, player: Player) -> None:
        self.conditions.holds.at("before-start")
        error = self._transact(player, partial(self.perform, record, attempt))
        if self.narrator:
            self.narrator.finished(player, record, error)
        if isinstance(error, Retry):
            self.publish(record, delay=error.delay, attempt=attempt + 1)
        else:
            record.error = error

    def _transact(self, player: Player, work: Callable[[], object]) -> BaseException | None:
        """End the transaction as `with psycopg.connect()` would. Returns what the work raised."""
        db = player.lane.connection
        try:
            work()
            player.closing = True
            if not db.closed:
                db.commit()
        except (Exception, RequestFailed, SystemExit, Abandoned) as error:
            player.closing = True
            if not db.closed:
                db.rollback()
            if isinstance(error, Abandoned):
                raise
            if isinstance(error, RacekitError | psycopg.ProgrammingError):
                raise failure(self.bench.script.path, "bad SQL", error) from None
            return error
        return None

    def _enqueue(self, function: object = None, /, *args: object, **named: object) -> None:
        player, script = _playing(), self.bench.script
        job = script.scenario.jobs.get(function) if callable(function) else None
        if job is None or not args or named:
            raise ScriptError(
                "enqueue needs a function marked with @scenario.job and then its row's key, "
                "all by position, as in enqueue(send_receipt, order_id)."
            )
        lane, by_request = player.lane, player.actor.name == REQUEST and not player.record
        player.enqueuing = True
        try:
            if by_request:
                self.fault.before_enqueue(lane)
            player.enqueues += 1
            parent = "" if player.actor.name == REQUEST else player.actor.name.removesuffix("#1")
            transaction = lane.link.open_transaction()
            record = Record(
                id=f"{parent}.{player.enqueues}".lstrip("."),
                job=job,
                args=args,
                watch=self.bench.watches.changes[job],
                key=self.bench.watches.changes[job].spell(args[0]),
                requested_in=lane.link.level,
                enqueued_at=script.current_site(),
                opened_at=lane.opened_at if transaction else None,
            )
            self.ledger.add(record)
            if self.narrator:
                self.narrator.requested(player, record)
            self.conditions.strategy.enqueue(_Call(self, record, lane.connection))
            if by_request:
                self.fault.after_enqueue(lane)
        finally:
            player.enqueuing = False

    def _send(self, channel: str, /, **message: object) -> None:
        player = _playing()
        record = player.record
        assert record is not None
        declared = [e for e in record.job.effects if isinstance(e, Sent) and e.channel == channel]
        labels = {effect.label_of(message) for effect in declared} or {channel}
        record.sent_anything = True
        record.effects.update(labels)
        if self.narrator:
            self.narrator.sent(player, sorted(labels), channel, message)


class _Call:
    def __init__(self, trial: Trial, record: Record, db: Connection[Any]) -> None:
        self._trial, self._record = trial, record
        self.db, self.change, self.key = db, record.job.change, record.key

    def publish(self, *, delay: float = 0) -> None:
        self._trial.publish(self._record, delay=delay)

    def run_inline(self) -> None:
        self._trial.perform(self._record, 1)
        if self._trial.narrator:
            self._trial.narrator.finished(_playing(), self._record, None)

    def is_ready(self, db: Connection[Any]) -> bool:
        watch = self._record.watch
        states = [state for (state,) in db.execute(watch.query(self._record.key))]
        return watch.combine(states) == watch.needed


def _playing() -> Player:
    if player := players.current.get():
        return player
    raise ScriptError("enqueue and send must be called on the thread that the lab started.")
