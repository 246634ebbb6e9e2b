"""What a script's code calls and is called by: `enqueue`, the job's body, and `send`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from psycopg import Connection

from racekit.lab.faults import REPLICA_LAG
from racekit.lab.scenario import JobContext, ScriptError, Sent
from racekit.lab.script_trial.delivery import Delivery
from racekit.lab.script_trial.judge import Record
from racekit.lab.script_trial.runtime import ScriptPlayer, ScriptRuntime, playing


class Jobs:
    def __init__(self, trial: ScriptRuntime) -> None:
        self._trial = trial
        self.delivery = Delivery(trial, self.perform)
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
            trial.narrator.requested(player, record)
            trial.conditions.strategy.enqueue(
                _Call(trial, self.delivery, record, session.connection)
            )
            if rollbacks:
                rollbacks.after_enqueue()
        finally:
            player.enqueuing = False

    def perform(self, record: Record, attempt: int, message_id: str) -> None:
        """Run the job on the current player's thread and connection, and end no transaction."""
        trial, player = self._trial, playing()
        record.started = True
        player.record, player.attempt, player.enqueuing = record, attempt, False
        player.started_after_commit = record.committed
        trial.narrator.started(player)
        db = player.session.connection
        context = JobContext(self._read_connection(player), db, self._send, self.enqueue)
        call = _Call(trial, self.delivery, record, db, message_id)
        trial.conditions.strategy.before_job(call, context, attempt)
        record.job.function(context, *record.args)

    def _read_connection(self, player: ScriptPlayer) -> Connection[Any]:
        trial = self._trial
        if trial.replica is None or player.inline:
            return player.session.connection
        trial.injector.struck[REPLICA_LAG] = ""
        if player.reader is None:
            session = trial.env.borrow("replica")
            player.reader = ScriptPlayer(player.actor, player.role, trial, session, on_replica=True)
        reader = player.reader
        reader.record, reader.attempt = player.record, player.attempt
        reader.started_after_commit = player.started_after_commit
        return reader.session.connection

    def _next_id(self, player: ScriptPlayer) -> str:
        """The same in every order: `2` is the request's second job, and `2.1` that job's first."""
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
        self._trial.narrator.sent(player, labels, channel, message)


class _Call:
    """The `Call` that a strategy gets."""

    def __init__(
        self,
        trial: ScriptRuntime,
        delivery: Delivery,
        record: Record,
        db: Connection[Any],
        message_id: str = "",
    ) -> None:
        self._trial, self._delivery, self._record = trial, delivery, record
        self.db, self.change, self.key = db, record.job.change, record.key
        self.message, self.message_id = record.id, message_id

    @property
    def other_db(self) -> Connection[Any]:
        return self._trial.env.observer

    @property
    def change_is_committed(self) -> bool:
        return self._record.committed

    def publish(self, *, delay: float = 0) -> None:
        self._delivery.publish(self._record, delay=delay)

    @contextmanager
    def storing(self, db: Connection[Any]) -> Iterator[None]:
        with self._delivery.storing(self._record, own=db is self.db):
            yield

    def run_inline(self) -> None:
        player = playing()
        outer = player.record, player.attempt, player.enqueuing, player.inline
        player.inline = True
        try:
            self._delivery.perform(self._record, 1, "")
            self._trial.narrator.finished(player, self._record, None)
        finally:
            player.record, player.attempt, player.enqueuing, player.inline = outer

    def is_ready(self, db: Connection[Any]) -> bool:
        watch = self._record.watch
        states = [state for (state,) in db.execute(watch.query(self._record.key))]
        return watch.combine(states) == watch.needed
