"""What a script's code runs on in one trial: actors with real connections, which can die.

`delivery` and `steering` work with this, and `trial` puts them together.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Collection, Hashable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from types import FrameType
from typing import Any, Protocol

import psycopg

from racekit.errors import RacekitError
from racekit.events import Event, EventKind
from racekit.findings import Moment
from racekit.lab.faults import (
    REPLICA_LAG,
    ROLLBACK,
    SAVEPOINT_ROLLBACK,
    Crashed,
    Injector,
    RequestFailed,
)
from racekit.lab.plan import NO_PAUSES, Pauses
from racekit.lab.scenario import Message, ScriptError, failure
from racekit.lab.scheduling.problems import NotApplicable
from racekit.lab.scheduling.scheduler import Abandoned, Actor
from racekit.lab.scheduling.search import Chooser
from racekit.lab.scheduling.steps import EVERYTHING, Footprint, Step
from racekit.lab.script_trial.endings import Ending
from racekit.lab.script_trial.judge import Record, ScriptJudge, Usual
from racekit.lab.setup.environment import Environment
from racekit.lab.setup.sessions import ActorSession
from racekit.lab.setup.watched_rows import RowWrite
from racekit.lab.strategies import Strategy
from racekit.lab.trial import Narrator, Player, Role, Trial
from racekit.probes.failures import sqlstate_of
from racekit.probes.links import Statement
from racekit.probes.sql import DATA_VERBS, Verb
from racekit.probes.transactions import Level, Transaction

Results = dict[tuple[str, str, str], object]
"""What statements returned, by the job's id, the SQL and its parameters."""

_DATA_ERRORS = ("20", "21", "22", "23", "44", "P0")
"""SQLSTATE classes: CASE, cardinality, data, constraints, CHECK OPTION, and a function's RAISE."""


class Baseline(Protocol):
    """What `SerialRuns`, which itself plays trials, lends to a trial."""

    def ending_of(self, trial: ScriptRuntime) -> Ending: ...
    def usual(self, requests: int) -> Usual: ...
    def difference(self, trial: ScriptRuntime) -> str | None: ...


@dataclass(frozen=True)
class Conditions:
    strategy: Strategy
    timeout: float
    pauses: Pauses = NO_PAUSES
    reference: Results = field(default_factory=dict)
    """What each job's reads returned when it ran after the commit."""
    requests: int = 1
    """If that is more than the script has, its requests are repeated."""
    baseline: Baseline | None = None
    validated: bool = True
    """False while the script's declarations are still being tried out."""
    absent: frozenset[str] = frozenset()
    """Requests that do nothing in this trial."""
    shifted: str | None = None
    """A sequence that gives much higher numbers in this trial."""


class Rollbacks:
    """The two faults that undo the request's work, slipped in between its own statements."""

    def __init__(self, injector: Injector, session: ActorSession) -> None:
        self._injector, self._session = injector, session
        self._enqueued_in: Transaction | None = None
        self._marked: Transaction | None = None
        self._intervening = False
        self.undid_savepoint = False

    def before_enqueue(self) -> None:
        if self._session.link.transaction:
            self._mark()

    def after_enqueue(self) -> None:
        self._enqueued_in = self._session.link.transaction

    def before_statement(self, statement: Statement) -> None:
        """Called for the request's own statements, outside its enqueue calls."""
        verb, session = statement.commands[0].verb, self._session
        if self._intervening or verb in (Verb.BEGIN, Verb.ROLLBACK):
            return
        if verb is not Verb.COMMIT:
            self._mark()
        if self._enqueued_in is None or self._enqueued_in is not session.link.transaction:
            return
        if verb in (*DATA_VERBS, Verb.COMMIT) and self._injector.strikes(ROLLBACK, session.name):
            raise RequestFailed
        if verb is Verb.COMMIT and self._injector.strikes(SAVEPOINT_ROLLBACK, session.name):
            self._send("ROLLBACK TO SAVEPOINT fault")
            self.undid_savepoint = True

    def _mark(self) -> None:
        """Put the savepoint around all of each transaction, since any may be the one."""
        session = self._session
        if SAVEPOINT_ROLLBACK not in self._injector.faults:
            return
        if session.link.transaction is None and not session.connection.autocommit:
            self._send("BEGIN")
        if session.link.transaction not in (None, self._marked):
            self._marked = session.link.transaction
            self._send("SAVEPOINT fault")

    def _send(self, sql: str) -> None:
        self._intervening = True
        try:
            self._session.control(sql)
        finally:
            self._intervening = False


@dataclass(eq=False)
class ScriptPlayer(Player):
    trial: ScriptRuntime
    session: ActorSession
    rollbacks: Rollbacks | None = None
    reader: ScriptPlayer | None = None
    """The same worker, on its connection to the replica."""
    on_replica: bool = False
    record: Record | None = None
    """The job whose code is running, which under `inline` can be on the request's connection."""
    attempt: int = 1
    inline: bool = False
    started_after_commit: bool = False
    enqueues: list[Record] = field(default_factory=list)
    enqueuing: bool = False
    stored: list[tuple[Record, Level]] = field(default_factory=list)
    """Jobs in a table, whose rows are not yet committed."""
    has_woken_a_poller: bool = False
    closing: bool = False
    """The script has returned, and the lab is ending its transaction."""
    empty_handed: bool = False
    """It is polling, and has found nothing so far."""
    statement: Statement | None = None
    """The one that it is sending."""
    began_uncommitted: bool = False
    """That statement began before the change that its job depends on was committed."""


current: ContextVar[ScriptPlayer | None] = ContextVar("racekit_player", default=None)


def playing() -> ScriptPlayer:
    if player := current.get():
        return player
    raise ScriptError("enqueue and send must be called on the thread that the lab started.")


class ScriptNarrator(Narrator[ScriptPlayer]):
    """All that a script's trial announces. This narrator ignores it; `TracingNarrator` does not."""

    def __init__(self) -> None:
        super().__init__()
        self.events: list[Event] = []

    def timeline(self, subject: Record | None) -> list[Moment]:
        return self.moments

    def begin(self, env: Environment) -> None: ...
    def end(self) -> None: ...
    def sending(self, player: ScriptPlayer, statement: Statement) -> None: ...
    def returned(self, player: ScriptPlayer, statement: Statement) -> None: ...
    def database_event(self, player: ScriptPlayer, kind: EventKind, name: str | None) -> None: ...
    def wrote(self, player: ScriptPlayer, write: RowWrite) -> None: ...
    def requested(self, player: ScriptPlayer, record: Record) -> None: ...
    def published(
        self, player: ScriptPlayer, record: Record, attempt: int, delay: float
    ) -> None: ...
    def started(self, player: ScriptPlayer) -> None: ...
    def observed(self, player: ScriptPlayer, state: str, old: bool) -> None: ...
    def sent(
        self, player: ScriptPlayer, labels: Collection[str], channel: str, message: dict[str, Any]
    ) -> None: ...
    def finished(
        self, player: ScriptPlayer, record: Record, error: BaseException | None
    ) -> None: ...
    def struck(self, player: ScriptPlayer, what: str) -> None: ...
    def replayed(self) -> None: ...
    def request_failed(self, player: ScriptPlayer, error: BaseException) -> None: ...


class ScriptRuntime(Trial[ScriptPlayer]):
    narrator: ScriptNarrator

    def __init__(
        self,
        env: Environment,
        conditions: Conditions,
        injector: Injector,
        choose: Chooser | None,
        narrator: ScriptNarrator | None = None,
    ) -> None:
        timeout = conditions.timeout + sum(conditions.pauses.seconds.values())
        self.requests = max(conditions.requests, len(env.script.scenario.requests))
        super().__init__(injector, choose, env.threads.run, timeout, self.requests)
        self.failed_requests: dict[str, BaseException | None] = {}
        """What each raised, or None if a fault undid its work without a word."""
        self.sent: list[Message] = []
        self.env, self.conditions = env, conditions
        self.narrator, self.judge = narrator or ScriptNarrator(), ScriptJudge(env)
        self.blockers, self.cancel = env.blockers, env.cancel
        self.results: Results = {}
        self.replica = env.replica if REPLICA_LAG in injector.faults else None

    @abstractmethod
    def publish_stored_jobs(self, player: ScriptPlayer) -> None:
        """The player has committed, so workers can now see the jobs that it put in a table."""

    def locate(self, frame: FrameType | None) -> str:
        site = self.env.script.site_of(frame)
        return f" at {self.env.script.path.name}:{site.line}" if site else ""

    def on_commit(self, player: ScriptPlayer, *, wrote: bool) -> None:
        self.judge.note_commit()
        player.has_committed |= wrote
        if wrote and player.record:
            player.record.attempts_that_wrote.add(player.attempt)
        # The replica replays each commit that matters in a step of its own, so it can lag.
        if self.replica and wrote and (player.role == "request" or player.enqueues):
            name = f"replica {len([a for a in self.actors if a.startswith('replica')])}"
            step = Step(name, "replay", Footprint(reads=EVERYTHING, commits=EVERYTHING))
            self.add_actor(Actor(name, "the replica", self._replay, step))

    def spawn(
        self,
        name: str,
        title: str,
        role: Role,
        body: Callable[[ScriptPlayer], None],
        delay: float = 0,
        likeness: Hashable = None,
    ) -> None:
        def live() -> None:
            session = self.env.borrow(name if role == "request" else role)
            actor.backend = session.backend
            player = self.players[actor] = ScriptPlayer(actor, role, self, session)
            current.set(player)
            try:
                body(player)
            finally:
                actor.backend = None
                for part in filter(None, (player, player.reader)):
                    self.env.give_back(part.session)

        actor = Actor(name, title, partial(self._guarded, live), Step(name, f"start {title}"))
        actor.likeness = likeness
        self.add_actor(actor, delay)

    def _kill(self, player: ScriptPlayer) -> None:
        if player.on_replica:
            player = playing()
        # The death gives up the player's locks, so its place in the order matters.
        step = Step(player.actor.name, "crash", Footprint(locks=player.session.locks))
        self.scheduler.pause(player.actor, step)
        self.narrator.crashed(player)
        if player.role == "request":
            for record in player.enqueues:
                record.cut_off = not (record.requested_in and record.requested_in.undone)
        for part in filter(None, (player, player.reader)):
            part.dead = True
            self.env.sever(part.session)

    def _guarded(self, live: Callable[[], None]) -> None:
        with suppress(Crashed, Exception), self.fatal_errors():
            live()

    def _replay(self) -> None:
        assert self.replica is not None
        self._guarded(self.replica.catch_up)
        self.narrator.replayed()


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
    return error is not None and (sqlstate_of(error) or "").startswith(_DATA_ERRORS)


def raise_if_fatal(player: ScriptPlayer, error: BaseException) -> None:
    """Raise if the error is a mistake in the script or the set-up, which no race can explain."""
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
