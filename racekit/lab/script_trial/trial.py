"""One run of a scenario script under one schedule, with the `enqueue` and `send` that it calls."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import cycle
from typing import Any, Self

from psycopg import Connection
from psycopg.sql import Composed

from racekit.findings import Kind, Moment
from racekit.lab.faults import REPLICA_LAG, BrokerDown, RequestFailed
from racekit.lab.outcomes import Schedule, Story, severity
from racekit.lab.scenario import Change, JobContext, Message, ScriptError, Sent, failure
from racekit.lab.scheduling.problems import NotApplicable
from racekit.lab.scheduling.steps import Step
from racekit.lab.script_trial.checking import in_words, run_checks
from racekit.lab.script_trial.delivery import Delivery
from racekit.lab.script_trial.judge import Record, Usual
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
        # This may play a trial of its own, so it comes before the reset.
        baseline = self.conditions.baseline
        self._usual = baseline.usual(self.requests) if baseline else Usual()
        self.env.reset(self.conditions.strategy)
        if self.conditions.validated:
            self.env.watches.allow_copies()
        if sequence := self.conditions.shifted:
            self.env.observer.execute("SELECT setval(%s, nextval(%s) + 20000)", [sequence] * 2)
        self._waiting = cycle(self.env.script.scenario.requests)
        if self.replica:
            self.replica.catch_up()
        self.narrator.begin(self.env)
        self._run_actors()
        self._raise_fatal_error()
        self.narrator.end()
        return self

    def conclude(self) -> Self:
        baseline, judge = self.conditions.baseline, self.judge
        judge.count_effects()
        judge.decide(self._usual)
        self.check_error = run_checks(self.env, self.sent)
        if baseline is None:
            return self
        if self.env.script.scenario.checks and self._usual.check_fits:
            # A check describes work that was done, and says nothing of failures that left no trace.
            if len(self.failed_requests) < self.requests or baseline.ending_of(self):
                judge.note_check(in_words(self.env, self.check_error) if self.check_error else None)
        elif not judge.has_explanation and (difference := baseline.difference(self)):
            judge.note_difference(difference)
        return self

    def schedule(self) -> Schedule:
        error, complaint = self.request_error, None
        # One of a script's several requests may rightly be refused.
        several = len(self.env.script.scenario.requests) > 1
        excused = several and len(self.failed_requests) < self.requests
        # BrokerDown is the injected fault, and says nothing about the request's code.
        if isinstance(error, Exception) and not (isinstance(error, BrokerDown) or excused):
            complaint = str(failure(self.env.script.path, "the request failed", error))
        token = self._token(self.conditions.strategy.name, self.env.isolation)
        return Schedule(token, self.judge.findings(), complaint)

    def story(self) -> Story:
        schedule, whole = self.schedule(), self.judge.whole_run
        worst = min(self.judge.records, key=lambda one: severity(one.finding()), default=None)
        if worst and worst.kind is Kind.DUPLICATE:
            repeats = (one for one in worst.twins if one.sent_again and one.kind is worst.kind)
            worst = next(repeats, worst)
        if whole and min(schedule.findings, key=severity) is whole:
            worst = None
        moments = self.narrator.timeline(worst)
        if worst and not worst.job.changes:
            moments = [replace(moment, committed=None, uncommitted=None) for moment in moments]
        if whole and whole.kind is Kind.VIOLATION:
            text = f"fails: {whole.evidence.failed_check}"
            moments = [*moments, Moment("check", None, text, culprit=worst is None)]
        return Story(schedule, moments, self.narrator.events)

    def pause(self, player: ScriptPlayer, step: Step, *, cleanup: bool = False) -> None:
        super().pause(player, step, cleanup=cleanup)
        self._delivery.on_step(player, step)
        record = player.record
        if record and not (record.committed or record.job.changes or player.inline):
            # With no row declared, any table that the enqueuer has written may be the one.
            enqueuer = next(one for one in list(self.players.values()) if record in one.enqueues)
            if not player.enqueuing and step.footprint.reads & enqueuer.session.locks:
                record.ran_ahead = True
                record.read_at = record.read_at or self.env.script.current_site()

    def publish_stored_jobs(self, player: ScriptPlayer) -> None:
        self._delivery.on_commit(player)

    def _start_request(self, name: str, title: str) -> None:
        function = next(self._waiting)
        if name not in self.conditions.absent:
            self.spawn(name, title, "request", partial(self._request, function))

    def _request(self, function: Callable[..., object], player: ScriptPlayer) -> None:
        player.rollbacks = Rollbacks(self.injector, player.session)
        error = transact(player, partial(function, player.session.connection, self._enqueue))
        self.request_error = self.request_error or error
        if error or player.rollbacks.undid_savepoint:
            self.failed_requests[player.actor.name] = error
        if error and not isinstance(error, RequestFailed):
            self.narrator.request_failed(player, error)
        self.risk_crash(player)

    def _enqueue(self, function: object = None, /, *args: object, **named: object) -> None:
        player = playing()
        script, session = self.env.script, player.session
        job = script.scenario.jobs.get(function) if callable(function) else None
        if job is None or (job.changes and not args) or named:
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
        record.redelivered |= attempt > 1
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
        sent = Message(message)
        # The job may go on to change what it has sent.
        with suppress(TypeError):
            sent = deepcopy(sent)
        sent.channel = channel
        self.sent.append(sent)
        self.judge.note_sent(record, labels)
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
        self.db, self.key = db, record.key
        self.message, self.message_id = record.id, message_id

    @property
    def change(self) -> Change:
        return self._declared().job.changes[0]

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
        self._declared()
        return all(
            watch.only(key, [state for (state,) in db.execute(watch.query(key))]) == watch.needed
            for watch, key in self._record.watch.rows(self.key)
        )

    @property
    def rows(self) -> list[Composed]:
        return [watch.source(key) for watch, key in self._declared().watch.rows(self.key)]

    def _declared(self) -> Record:
        if not self._record.job.changes:
            strategy = self._trial.conditions.strategy.name
            raise NotApplicable(f"{strategy} needs a depends_on for {self._record.job.name}")
        return self._record
