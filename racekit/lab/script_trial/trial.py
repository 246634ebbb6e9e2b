"""One run of a scenario script under one schedule, with the `enqueue` and `send` that it calls."""

from __future__ import annotations

from collections import Counter
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Self

from psycopg import Connection
from psycopg.sql import Composed

from racekit.lab.faults import REPLICA_LAG, BrokerDown, RequestFailed
from racekit.lab.outcomes import Schedule, Story, severity
from racekit.lab.scenario import JobContext, ScriptError, Sent, failure
from racekit.lab.scheduling.steps import Step
from racekit.lab.script_trial.delivery import Delivery
from racekit.lab.script_trial.judge import Record
from racekit.lab.script_trial.runtime import (
    Rollbacks,
    ScriptPlayer,
    ScriptRuntime,
    playing,
    transact,
)


class ScriptTrial(ScriptRuntime):
    def play(self) -> Self:
        self._delivery = Delivery(self, self._perform)
        self._children: Counter[str] = Counter()
        self.env.reset(self.conditions.strategy)
        if self.replica:
            self.replica.catch_up()
        self.narrator.begin(self.env)
        self._run_actors()
        self._raise_fatal_error()
        self.narrator.end()
        return self

    def conclude(self) -> Self:
        self.judge.decide()
        return self

    def schedule(self) -> Schedule:
        error, complaint = self.request_error, None
        # BrokerDown is the injected fault, and says nothing about the request's code.
        if isinstance(error, Exception) and not isinstance(error, BrokerDown):
            complaint = str(failure(self.env.script.path, "the request failed", error))
        token = self._token(self.conditions.strategy.name, self.env.isolation)
        return Schedule(token, [record.finding() for record in self.judge.records], complaint)

    def story(self) -> Story:
        worst = min(self.judge.records, key=lambda one: severity(one.finding()), default=None)
        return Story(self.schedule(), self.narrator.timeline(worst), self.narrator.events)

    def pause(self, player: ScriptPlayer, step: Step, *, cleanup: bool = False) -> None:
        super().pause(player, step, cleanup=cleanup)
        self._delivery.on_step(player, step)

    def publish_stored_jobs(self, player: ScriptPlayer) -> None:
        self._delivery.on_commit(player)

    def _start_request(self, name: str, title: str) -> None:
        self.spawn(name, title, "request", self._request)

    def _request(self, player: ScriptPlayer) -> None:
        function = self.env.script.scenario.request_function
        assert function is not None
        player.rollbacks = Rollbacks(self.injector, player.session)
        error = transact(player, partial(function, player.session.connection, self._enqueue))
        self.request_error = self.request_error or error
        if error and not isinstance(error, RequestFailed):
            self.narrator.request_failed(player, error)
        self.risk_crash(player)

    def _enqueue(self, function: object = None, /, *args: object, **named: object) -> None:
        player = playing()
        script, session = self.env.script, player.session
        job = script.scenario.jobs.get(function) if callable(function) else None
        if job is None or not args or named:
            raise ScriptError(
                "enqueue needs a function marked with @scenario.job and then its row's key, "
                "all by position, as in enqueue(send_receipt, order_id)."
            )
        if player.dead:
            self.risk_crash(player)
        rollbacks = None if player.record else player.rollbacks
        player.enqueuing = True
        try:
            if rollbacks:
                rollbacks.before_enqueue()
            transaction, watch = session.link.open_transaction(), self.env.watches.changes[job]
            record = Record(
                id=self._next_id(player),
                job=job,
                args=args,
                watch=watch,
                key=watch.spell(args),
                requested_in=session.link.level,
                enqueued_at=script.current_site(),
                opened_at=session.opened_at if transaction else None,
            )
            player.enqueues.append(record)
            self.judge.add(record)
            self.narrator.requested(player, record)
            self.conditions.strategy.enqueue(
                _Call(self, self._delivery, record, session.connection)
            )
            if rollbacks:
                rollbacks.after_enqueue()
        finally:
            player.enqueuing = False

    def _perform(self, record: Record, attempt: int, message_id: str) -> None:
        """Run the job on the current player's thread and connection, and end no transaction."""
        player = playing()
        record.started = True
        player.record, player.attempt, player.enqueuing = record, attempt, False
        player.started_after_commit = record.committed
        self.narrator.started(player)
        db = player.session.connection
        context = JobContext(self._read_connection(player), db, self._send, self._enqueue)
        call = _Call(self, self._delivery, record, db, message_id)
        self.conditions.strategy.before_job(call, context, attempt)
        record.job.function(context, *record.args)

    def _read_connection(self, player: ScriptPlayer) -> Connection[Any]:
        if self.replica is None or player.inline:
            return player.session.connection
        self.injector.struck[REPLICA_LAG] = ""
        if player.reader is None:
            session = self.env.borrow("replica")
            player.reader = ScriptPlayer(player.actor, player.role, self, session, on_replica=True)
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
        self.risk_crash(player)
        declared = [e for e in record.job.effects if isinstance(e, Sent) and e.channel == channel]
        labels = {effect.label_of(message) for effect in declared} or {channel}
        record.sent_anything = True
        record.effects.update(labels)
        self.narrator.sent(player, labels, channel, message)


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
        self.db, self.change, self.key = db, record.job.changes[0], record.key
        self.message, self.message_id = record.id, message_id

    @property
    def other_db(self) -> Connection[Any]:
        return self._trial.env.observer

    @property
    def change_is_committed(self) -> bool:
        return self._record.committed

    def publish(self, *, delay: float = 0) -> None:
        self._delivery.publish(self._record, delay=delay)

    def storing(self, db: Connection[Any]) -> AbstractContextManager[None]:
        return self._delivery.storing(self._record, own=db is self.db)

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
        return all(
            watch.only(key, [state for (state,) in db.execute(watch.query(key))]) == watch.needed
            for watch, key in self._record.watch.rows(self.key)
        )

    @property
    def rows(self) -> list[Composed]:
        return [watch.source(key) for watch, key in self._record.watch.rows(self.key)]
