"""How a job reaches a worker: through the broker, or from a table that workers or a relay poll."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from racekit.lab.faults import BROKER_DOWN, BrokerDown, Crashed
from racekit.lab.scenario import ScriptError, failure
from racekit.lab.scheduling.steps import Footprint, Step
from racekit.lab.script_trial import runtime
from racekit.lab.script_trial.judge import Record
from racekit.lab.script_trial.runtime import (
    ScriptPlayer,
    ScriptRuntime,
    end_reading,
    playing,
    raise_if_fatal,
    transact,
)
from racekit.lab.script_trial.touching import awaited, likeness
from racekit.lab.setup.catalog import JOB_TABLE
from racekit.lab.strategies.base import Repeat, Retry
from racekit.queue import batch

# The timeline shows a job that fails in the lab, so keep the job table from logging it too.
batch.log.addFilter(lambda record: runtime.current.get() is None)


class Delivery:
    def __init__(self, trial: ScriptRuntime, perform: Callable[[Record, int, str], None]) -> None:
        """`perform(record, attempt, message_id)` runs a job's code."""
        self._trial, self.perform = trial, perform
        self._attempts: Counter[Record] = Counter()
        self._pollers: Counter[str] = Counter()
        self._yet_to_look: set[str] = set()
        self._owes_a_rival = False

    def publish(
        self, record: Record, *, delay: float = 0, message_id: str = "", reliable: bool = False
    ) -> None:
        trial, player = self._trial, playing()
        trial.conditions.pauses.at("before-enqueue")
        self._pause_to_enqueue(player, record)
        if not reliable and trial.injector.strikes(BROKER_DOWN, player.actor.name):
            self._fail(player, "the broker refuses the message")
        with trial.fatal_errors():
            if not (isinstance(delay, int | float) and 0 <= delay < math.inf):
                raise self._mistake(f"delay is a number of seconds, as in delay=60, not {delay!r}.")
            trial.env.broker.publish(f"{record.id} {message_id}")
        self._note_published(player, record, delay)
        self._deliver(record, message_id, delay)
        if not reliable and trial.injector.strikes(BROKER_DOWN, player.actor.name):
            self._fail(player, "the broker's acknowledgement is lost")
        trial.conditions.pauses.at("after-enqueue")

    @contextmanager
    def storing(self, record: Record, *, own: bool) -> Iterator[None]:
        player = playing()
        if not own:
            self._pause_to_enqueue(player, record, Footprint(JOB_TABLE, JOB_TABLE, JOB_TABLE))
        yield
        # Workers poll at any time, so one may look before the row is there to be seen.
        if not player.has_woken_a_poller:
            player.has_woken_a_poller = True
            self._start_poller(player)
        if own and (level := player.session.link.level):
            player.stored.append((record, level))
        else:
            self._note_published(player, record)
            self._wake_poller(player)

    def on_commit(self, player: ScriptPlayer) -> None:
        visible = [record for record, level in player.stored if level.committed]
        player.stored.clear()
        for record in visible:
            self._note_published(player, record)
        if visible:
            self._wake_poller(player)

    def on_step(self, player: ScriptPlayer, step: Step) -> None:
        if step.footprint.reads and player.actor.name in self._yet_to_look:
            self._yet_to_look.remove(player.actor.name)
            if self._owes_a_rival:
                self._owes_a_rival = False
                self._start_poller(player)

    def next_attempt(self, record: Record) -> int:
        self._attempts[record] += 1
        return self._attempts[record]

    def record_of(self, message: object) -> Record:
        with self._trial.fatal_errors():
            for record in self._trial.judge.records:
                if record.id == message:
                    return record
            raise self._mistake(f"no job has the message {message!r}. Store call.message as it is.")

    def _mistake(self, words: str) -> ScriptError:
        script = self._trial.env.script
        site = script.current_site()
        return ScriptError(f"{script.path.name}{f':{site.line}' if site else ''}: {words}")

    def _pause_to_enqueue(
        self, player: ScriptPlayer, record: Record, more: Footprint | None = None
    ) -> None:
        footprint = Footprint(reads=awaited(self._trial, record))
        step = Step(
            player.actor.name, f"enqueue {record.job.name}", footprint.union(more or footprint)
        )
        self._trial.pause(player, step)

    def _note_published(self, player: ScriptPlayer, record: Record, delay: float = 0) -> None:
        trial = self._trial
        # An outbox's row is for the relay, and no worker can see it.
        if trial.conditions.strategy.polled_by == "relay" and player.role != "relay":
            return
        trial.judge.note_published(record)
        trial.narrator.published(player, record, self._attempts[record] + 1, delay)

    def _fail(self, player: ScriptPlayer, what: str) -> None:
        self._trial.narrator.struck(player, what)
        raise BrokerDown(what)

    def _deliver(self, record: Record, message_id: str, delay: float = 0) -> None:
        attempt = self.next_attempt(record)
        work = partial(self._consume, record, message_id, attempt)
        name, title = f"{record.id}#{attempt}", f"the job {record.job.name}"
        alike = likeness(playing(), record, message_id) if attempt == 1 else None
        self._trial.spawn(name, title, "worker", work, delay, alike)

    def _consume(self, record: Record, message_id: str, attempt: int, player: ScriptPlayer) -> None:
        trial, broker = self._trial, self._trial.env.broker
        message = f"{record.id} {message_id}"
        trial.conditions.pauses.at("before-start")
        if not broker.take(message):
            return
        try:
            error = transact(player, partial(self.perform, record, attempt, message_id))
            trial.narrator.finished(player, record, error)
            if isinstance(error, Retry):
                self.publish(record, delay=error.delay, message_id=message_id, reliable=True)
            elif not isinstance(error, Repeat):
                record.error = error
            trial.risk_crash(player)
            broker.acknowledge(message)
        except Crashed:
            if broker.give_back(message):
                self._deliver(record, message_id)

    def _wake_poller(self, parent: ScriptPlayer) -> None:
        # If a poller is still waiting to look, start the next one only after it has looked.
        # Pollers are alike, so it makes no difference which of two looks first.
        if self._yet_to_look and self._trial.scheduler.taken:
            self._owes_a_rival = True
        else:
            self._start_poller(parent)

    def _start_poller(self, parent: ScriptPlayer) -> None:
        role = self._trial.conditions.strategy.polled_by
        if role is None:
            with self._trial.fatal_errors():
                raise self._mistake('a strategy that stores jobs must set polled_by = "worker".')
        self._pollers[parent.actor.name] += 1
        name = f"{parent.actor.name}>{self._pollers[parent.actor.name]}"
        self._yet_to_look.add(name)
        self._trial.spawn(name, "the relay" if role == "relay" else "a worker", role, self._poll)

    def _poll(self, player: ScriptPlayer) -> None:
        poller, strategy = _Poller(self._trial, self, player), self._trial.conditions.strategy
        poller.db.autocommit = True
        try:
            player.empty_handed = True
            # A last poll of an empty table would multiply the orders, and could change nothing.
            while strategy.poll(poller) and self._trial.env.has_rows(strategy.tables[0]):
                player.empty_handed = True
            poller.db.autocommit = False
        except Crashed:
            # Restart a crashed poller only if no other is waiting. A waiting one covers the
            # same cases, and each extra poller multiplies the schedules to try.
            self._yet_to_look.discard(player.actor.name)
            if not self._yet_to_look:
                self._start_poller(player)
        except Exception as error:
            what = f"the strategy {strategy.name}'s poll failed"
            raise failure(self._trial.env.script.path, what, error) from None


class _Poller:
    """The `Poller` that a strategy gets."""

    def __init__(self, trial: ScriptRuntime, delivery: Delivery, player: ScriptPlayer) -> None:
        self._delivery = delivery
        self._trial, self._player, self.db = trial, player, player.session.connection
        self.other_db = trial.env.observer

    def perform(self, message: str) -> None:
        trial, player = self._trial, self._player
        record = self._delivery.record_of(message)
        player.empty_handed = False
        trial.conditions.pauses.at("before-start")
        work = partial(self._delivery.perform, record, self._delivery.next_attempt(record), "")
        with trial.fatal_errors():
            record.error = (
                self._inside(work) if player.session.link.transaction else self._alone(work)
            )
        trial.narrator.finished(player, record, record.error)
        player.record = None
        if record.error:
            raise record.error

    def publish(self, message: str, message_id: str) -> None:
        self._player.empty_handed = False
        self._delivery.publish(self._delivery.record_of(message), message_id=message_id)

    def _inside(self, work: partial[None]) -> Exception | None:
        try:
            work()
        except Exception as error:
            raise_if_fatal(self._player, error)
            return error
        finally:
            end_reading(self._player)
        return None

    def _alone(self, work: partial[None]) -> BaseException | None:
        self.db.autocommit = False
        error = transact(self._player, work)
        self.db.autocommit = True
        return error
