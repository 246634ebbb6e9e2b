"""What a script's code calls and is called by: `enqueue`, the job's body, and `send`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import psycopg
from psycopg import Connection

from racekit.errors import RacekitError
from racekit.lab.faults import REPLICA_LAG, RequestFailed
from racekit.lab.messages import failure
from racekit.lab.scenario import JobContext, ScriptError, Sent
from racekit.lab.scheduling.problems import NotApplicable
from racekit.lab.scheduling.scheduler import Abandoned
from racekit.lab.script_trial.judge import Record
from racekit.lab.script_trial.runtime import ScriptPlayer, playing

if TYPE_CHECKING:
    from racekit.lab.script_trial.trial import ScriptTrial

_DATA_ERRORS = ("20", "21", "22", "23", "44", "P0")
"""SQLSTATE classes: CASE, cardinality, data, constraints, CHECK OPTION, and a function's RAISE."""


class Jobs:
    def __init__(self, trial: ScriptTrial) -> None:
        self._trial = trial
        self._children: Counter[str] = Counter()

    def enqueue(self, function: object = None, /, *args: object, **named: object) -> None:
        trial, player = self._trial, playing()
        script, session = trial.env.script, player.session
        job = script.scenario.jobs.get(function) if callable(function) else None
        if job is None or not args or named:
            raise ScriptError(
                "enqueue needs a function marked with @scenario.job and then its row's key, "
                "all by position, as in enqueue(send_receipt, order_id)."
            )
        if player.dead:
            trial.risk_crash(player)
        rollbacks = None if player.record else player.rollbacks
        player.enqueuing = True
        try:
            if rollbacks:
                rollbacks.before_enqueue()
            transaction, watch = session.link.open_transaction(), trial.env.watches.changes[job]
            record = Record(
                id=self._next_id(player),
                job=job,
                args=args,
                watch=watch,
                key=watch.spell(args[0]),
                requested_in=session.link.level,
                enqueued_at=script.current_site(),
                opened_at=session.opened_at if transaction else None,
            )
            player.enqueues.append(record)
            trial.judge.add(record)
            if trial.narrator:
                trial.narrator.requested(player, record)
            trial.conditions.strategy.enqueue(_Call(trial, record, session.connection))
            if rollbacks:
                rollbacks.after_enqueue()
        finally:
            player.enqueuing = False

    def perform(self, record: Record, attempt: int, message_id: str = "") -> None:
        """Run the job on the current player's thread and connection, and end no transaction."""
        trial, player = self._trial, playing()
        record.started = True
        player.record, player.attempt, player.enqueuing = record, attempt, False
        player.started_after_commit = record.committed
        if trial.narrator:
            trial.narrator.started(player)
        db = player.session.connection
        context = JobContext(self._read_connection(player), db, self._send, self.enqueue)
        call = _Call(trial, record, db, message_id)
        trial.conditions.strategy.before_job(call, context, attempt)
        record.job.function(context, *record.args)

    def _read_connection(self, player: ScriptPlayer) -> Connection[Any]:
        trial = self._trial
        if trial.replica is None or player.inline:
            return player.session.connection
        trial.injector.struck[REPLICA_LAG] = ""
        if player.reader is None:
            session = trial.env.borrow("replica")
            player.reader = ScriptPlayer(trial, player.actor, session, player.role, on_replica=True)
        reader = player.reader
        reader.record, reader.attempt = player.record, player.attempt
        reader.started_after_commit = player.started_after_commit
        return reader.session.connection

    def _next_id(self, player: ScriptPlayer) -> str:
        """By position, so that a job has the same id in every order."""
        parent = player.actor.name.replace("request ", "r").replace("request", "")
        if player.record:
            parent = f"{player.record.id}#{player.attempt}".removesuffix("#1")
        self._children[parent] += 1
        return f"{parent}.{self._children[parent]}".lstrip(".")

    def _send(self, channel: str, /, **message: object) -> None:
        player = playing()
        record = player.record
        assert record is not None
        self._trial.risk_crash(player)
        declared = [e for e in record.job.effects if isinstance(e, Sent) and e.channel == channel]
        labels = {effect.label_of(message) for effect in declared} or {channel}
        record.sent_anything = True
        record.effects.update(labels)
        if self._trial.narrator:
            self._trial.narrator.sent(player, sorted(labels), channel, message)


def transact(player: ScriptPlayer, work: Callable[[], object]) -> BaseException | None:
    """End the transaction as `with psycopg.connect()` would. Returns what the work raised."""
    db = player.session.connection
    try:
        try:
            work()
        finally:
            player.closing = True
            end_reading(player)
        if not db.closed:
            db.commit()
    except (Exception, RequestFailed, SystemExit, Abandoned) as error:
        if not db.closed:
            db.rollback()
        if isinstance(error, Abandoned):
            raise
        raise_if_fatal(player, error)
        return error
    finally:
        player.closing = False
    if player.dead:
        # The script swallowed its own death.
        player.trial.risk_crash(player)
    return None


def end_reading(player: ScriptPlayer) -> None:
    if (reader := player.reader) and not reader.dead:
        reader.closing = True
        reader.session.connection.rollback()
        reader.closing = False


def failed_on_data(error: BaseException | None) -> bool:
    return (getattr(error, "sqlstate", None) or "").startswith(_DATA_ERRORS)


def raise_if_fatal(player: ScriptPlayer, error: BaseException) -> None:
    if isinstance(error, NotApplicable):
        raise error
    if isinstance(error, psycopg.errors.ReadOnlySqlTransaction) and player.reader:
        raise NotApplicable("the job locks or writes through job.read, which is a replica here")
    if isinstance(error, psycopg.ProgrammingError) and "commit() forbidden" in str(error):
        raise NotApplicable("the job commits by itself, and here it runs inside a transaction")
    # psycopg counts some failures on data as ProgrammingError too, such as a function's RAISE.
    bad_sql = isinstance(error, psycopg.ProgrammingError) and not failed_on_data(error)
    if bad_sql or isinstance(error, RacekitError):
        raise failure(player.trial.env.script.path, "bad SQL", error) from None


class _Call:
    def __init__(
        self, trial: ScriptTrial, record: Record, db: Connection[Any], message_id: str = ""
    ) -> None:
        self._trial, self._record = trial, record
        self.db, self.change, self.key = db, record.job.change, record.key
        self.message, self.message_id = record.id, message_id

    @property
    def other_db(self) -> Connection[Any]:
        return self._trial.env.observer

    @property
    def change_is_committed(self) -> bool:
        return self._record.committed

    def publish(self, *, delay: float = 0) -> None:
        self._trial.delivery.publish(self._record, delay=delay)

    @contextmanager
    def storing(self, db: Connection[Any]) -> Iterator[None]:
        with self._trial.delivery.storing(self._record, own=db is self.db):
            yield

    def run_inline(self) -> None:
        player = playing()
        outer = player.record, player.attempt, player.enqueuing, player.inline
        player.inline = True
        try:
            self._trial.jobs.perform(self._record, 1)
            if self._trial.narrator:
                self._trial.narrator.finished(player, self._record, None)
        finally:
            player.record, player.attempt, player.enqueuing, player.inline = outer

    def is_ready(self, db: Connection[Any]) -> bool:
        watch = self._record.watch
        states = [state for (state,) in db.execute(watch.query(self._record.key))]
        return watch.combine(states) == watch.needed
