"""Writes one schedule down twice: as a causal log, and as a timeline for people."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any
from uuid import UUID

import psycopg

from racekit.events import Event, EventKind
from racekit.findings import Kind, Moment
from racekit.lab.scenario import MISSING, PRESENT, Row, describe
from racekit.lab.scheduling.scheduler import Actor
from racekit.lab.script_trial.judge import Record
from racekit.lab.script_trial.runtime import ScriptNarrator, ScriptPlayer
from racekit.lab.setup.environment import Environment
from racekit.lab.setup.watched_rows import RowWrite, Watch
from racekit.lab.strategies.base import Repeat, Retry
from racekit.probes.links import Statement
from racekit.probes.sql import DATA_VERBS, Verb
from racekit.probes.transactions import Level

# The moment that shows each kind. For the others, it is the one at which the job got out.
_CULPRITS = {
    Kind.EARLY: EventKind.OBSERVED,
    Kind.STALE: Kind.STALE,
    Kind.LOST: EventKind.ENQUEUE_REQUESTED,
    Kind.DUPLICATE: Kind.DUPLICATE,
}
States = dict[tuple[Watch, str], str]
_LONGEST = 120
_INSERT = "INSERT the job's row"
_CLAIM = "claim a job, if there is one"
_COMPLETE = "mark the job done"
_JOB_TABLE = {
    re.compile(pattern, re.DOTALL): words
    for pattern, words in {
        r"racekit_enqueue\(|procrastinate_defer_jobs|INSERT INTO pgqueuer\s": _INSERT,
        r"racekit_claim\(|procrastinate_fetch_job|FROM pgqueuer\s.*SKIP LOCKED": _CLAIM,
        r"racekit_complete\(|procrastinate_finish_job|DELETE FROM pgqueuer\s": _COMPLETE,
        r"racekit_bury\(": "dead-letter the job",
        r"racekit_jobs.*SET crashes = ": "count the job's crash",
        r"racekit_jobs.*SET failures = ": "count the job's failure",
        r"INTO racekit_received": "record the message's id",
    }.items()
}
# On one line, a comment would seem to swallow the rest of the statement.
_QUOTED_OR_COMMENT = re.compile(r"""('[^']*'|"[^"]*")|--.*""")


class TracingNarrator(ScriptNarrator):
    def __init__(self, process: str) -> None:
        super().__init__()
        self._process = process
        self._committed: dict[Watch, dict[str, str]] = {}
        self._committed_at: list[dict[Watch, dict[str, str]]] = []
        self._writes: list[tuple[RowWrite, Level]] = []
        self._own_at: dict[int, States] = {}
        self._marks: dict[tuple[str, str], int] = {}
        self._sending: dict[Actor, tuple[ScriptPlayer, Statement]] = {}
        self._transactions: dict[object, str] = {}
        self._ended: set[object] = set()
        self._clock = 0.0
        self._due: dict[tuple[str, int], float] = {}

    def begin(self, env: Environment) -> None:
        self._env = env
        self._look()

    def end(self) -> None:
        self.events.append(Event(EventKind.END_OF_RUN, self._process, len(self.events) + 1))

    def timeline(self, subject: Record | None) -> list[Moment]:
        """The moments, with the committed state of one job's row and one moment marked."""
        if subject is None:
            return self.moments
        culprit = None
        if subject.kind:
            escape = EventKind.PUBLISHED if subject.published else EventKind.EFFECT
            culprit = self._marks.get((subject.id, _CULPRITS.get(subject.kind, escape)))
        return [
            replace(
                moment,
                committed=_state_of(subject, committed, {}),
                uncommitted=_own_state_of(subject, committed, self._own_at.get(index, {})),
                culprit=index == culprit,
            )
            for index, (moment, committed) in enumerate(
                zip(self.moments, self._committed_at, strict=True)
            )
        ]

    def sending(self, player: ScriptPlayer, statement: Statement) -> None:
        self._sending[player.actor] = player, statement

    def blocked(self, player: ScriptPlayer, holder: Actor) -> None:
        if player.actor in self._sending:
            # The statement may be on the player's connection to the replica.
            player, statement = self._sending.pop(player.actor)
            text = f"{_statement_text(statement)}\nwaits for a lock of {holder.title}"
            self._say(player, EventKind.READ, text)

    def returned(self, player: ScriptPlayer, statement: Statement) -> None:
        waited = self._sending.pop(player.actor, None) is None
        if statement.sql.startswith("SET CONSTRAINTS ALL IMMEDIATE;") and not statement.error:
            return
        if statement.error or any(command.verb in DATA_VERBS for command in statement.commands):
            text = "gets the lock" if waited else _statement_text(statement)
            self._say(player, EventKind.READ, text + _result_text(statement))
            # A claim sends its BEGIN in the same round trip, which the link learns only after this.
            if statement.commands and statement.commands[0].verb is Verb.BEGIN:
                self.moments[-1] = replace(self.moments[-1], in_transaction=True)
            if not statement.error and any(c.verb is Verb.READ for c in statement.commands):
                self._log(player, EventKind.READ, detail=_statement_text(statement))

    def database_event(self, player: ScriptPlayer, kind: EventKind, name: str | None) -> None:
        if kind is EventKind.WRITE:
            self._log(player, kind, table=name)
            self._look_if_committed(player)
            return
        self._log(player, kind, savepoint=name)
        if kind in (EventKind.COMMIT, EventKind.ROLLBACK):
            # A job's row is published while listeners hear of the commit. The link still has the
            # transaction then, but the timeline must show that moment outside it.
            self._ended.add(player.session.link.transaction)
        if kind is EventKind.COMMIT:
            self._look()
        # A worker's implicit BEGIN, and the end of a transaction that only read, are noise.
        noise = player.record and not player.session.locks and (player.closing or player.statement)
        if not (noise or (player.empty_handed and kind is EventKind.BEGIN)):
            self._say(player, kind, _control_text(kind, name))
        elif kind in (EventKind.COMMIT, EventKind.ROLLBACK):
            self._end_transaction_at_last_moment(player)

    def wrote(self, player: ScriptPlayer, write: RowWrite) -> None:
        declared, record = write.watch.declared, player.record
        if not isinstance(declared, Row):
            entity = write.watch.entity(write.key)
            self._log(
                player, EventKind.WRITE, table=declared.table, entity=entity, state=write.state
            )
        else:
            self._log(player, EventKind.WRITE, table=declared.table)
            expected = (
                record
                and declared in record.job.effects
                and write.key == write.watch.spell(record.args)
            )
            if expected and write.state == PRESENT:
                self._log(player, EventKind.EFFECT, record, effect=declared.label)
        if level := player.session.link.level:
            self._writes.append((write, level))
            # The statement that wrote has been told already.
            self._own_at[len(self.moments) - 1] = self._own_states(player)
        self._look_if_committed(player)

    def requested(self, player: ScriptPlayer, record: Record) -> None:
        expects = tuple(effect.label for effect in record.job.effects)
        self._log(
            player,
            EventKind.ENQUEUE_REQUESTED,
            record,
            attempt=None,
            entity=record.entity,
            state=record.watch.needed,
            expects=expects,
        )
        self._say(player, EventKind.ENQUEUE_REQUESTED, f"enqueue {_call_text(record)}", record)

    def published(self, player: ScriptPlayer, record: Record, attempt: int, delay: float) -> None:
        self._log(player, EventKind.PUBLISHED, record, attempt=attempt)
        self._due[record.id, attempt] = self._clock + delay
        text = f"publish {_call_text(record)}" + (f" in {delay:g} s" if delay else "")
        if self._marks.get((record.id, EventKind.ENQUEUE_REQUESTED)) == len(self.moments) - 1:
            text = self.moments.pop().text + (f" in {delay:g} s" if delay else "")
            self._committed_at.pop()
        self._say(player, EventKind.PUBLISHED, text, record)

    def started(self, player: ScriptPlayer) -> None:
        record = player.record
        assert record is not None
        self._log(player, EventKind.START, record)
        text = f"start {_call_text(record)}"
        if player.attempt > 1:
            text += f", attempt {player.attempt}"
        if (due := self._due.get((record.id, player.attempt), 0)) > self._clock:
            self._clock, text = due, f"at {due:g} s: {text}"
        self._say(player, EventKind.START, text, record)

    def observed(self, player: ScriptPlayer, state: str, old: bool) -> None:
        record = player.record
        assert record is not None
        self._log(player, EventKind.OBSERVED, record, entity=record.entity, state=state)
        if old:
            self._marks.setdefault((record.id, EventKind.OBSERVED), len(self.moments) - 1)
        # An earlier attempt may have read before the commit, and that read is not the stale one.
        if old and record.stale:
            self._marks.setdefault((record.id, Kind.STALE), len(self.moments) - 1)

    def sent(
        self, player: ScriptPlayer, labels: Collection[str], channel: str, message: dict[str, Any]
    ) -> None:
        for label in sorted(labels):
            self._log(player, EventKind.EFFECT, player.record, effect=label, transaction=None)
        if player.record and any(player.record.effects[label] > 1 for label in labels):
            self._marks.setdefault((player.record.id, Kind.DUPLICATE), len(self.moments))
        self._say(player, EventKind.EFFECT, _message_text(channel, message), player.record)

    def finished(self, player: ScriptPlayer, record: Record, error: BaseException | None) -> None:
        outcome, text = "done", "job succeeds"
        if isinstance(error, Retry):
            outcome, text = "retry", "job asks for a retry"
        elif isinstance(error, Repeat):
            text = "job drops the repeat"
        elif error:
            outcome, text = "raised", f"job raises {describe(error)}"
        self._log(player, EventKind.FINISH, record, outcome=outcome)
        self._say(player, EventKind.FINISH, text)

    def crashed(self, player: ScriptPlayer) -> None:
        self._log(player, EventKind.CRASH)
        self._say(player, EventKind.CRASH, f"the {player.role} dies")
        self._end_transaction_at_last_moment(player)

    def struck(self, player: ScriptPlayer, what: str) -> None:
        self._say(player, EventKind.CRASH, what)

    def replayed(self) -> None:
        self.moments.append(Moment("replica 1", EventKind.COMMIT, "replays the commit"))
        self._committed_at.append(self._committed)

    def request_failed(self, player: ScriptPlayer, error: BaseException) -> None:
        self._say(player, None, f"request raises {describe(error)}")

    def _end_transaction_at_last_moment(self, player: ScriptPlayer) -> None:
        own = [i for i, moment in enumerate(self.moments) if moment.lane == player.session.name]
        if own:
            self.moments[own[-1]] = replace(self.moments[own[-1]], in_transaction=False)

    def _own_states(self, player: ScriptPlayer) -> States:
        """What the player has written in its open transaction, which only it can see."""
        transaction = player.session.link.transaction
        return {
            (write.watch, write.key): write.state
            for write, level in self._writes
            if level.transaction is transaction and not (level.committed or level.undone)
        }

    def _look(self) -> None:
        watches = {watch for needs in self._env.watches.changes.values() for watch in needs.watches}
        self._committed = {watch: watch.snapshot(self._env.observer) for watch in watches}

    def _look_if_committed(self, player: ScriptPlayer) -> None:
        if player.session.link.transaction is None and self._committed_at:
            self._look()
            self._committed_at[-1] = self._committed

    def _say(
        self, player: ScriptPlayer, kind: EventKind | None, text: str, about: Record | None = None
    ) -> None:
        if about and kind:
            self._marks.setdefault((about.id, kind), len(self.moments))
        site = self._env.script.current_site()
        lane, job_id = player.session.name, about.id if about else None
        transaction = player.session.link.transaction
        inside = kind is EventKind.BEGIN or bool(transaction and transaction not in self._ended)
        self._own_at[len(self.moments)] = self._own_states(player)
        self.moments.append(
            Moment(lane, kind, text, site=site, job_id=job_id, in_transaction=inside)
        )
        self._committed_at.append(self._committed)

    def _log(
        self, player: ScriptPlayer, kind: EventKind, about: Record | None = None, **fields: Any
    ) -> None:
        known: dict[str, Any] = {"actor": player.actor.name, "connection": player.session.name}
        if transaction := player.session.link.transaction:
            name = f"t{len(self._transactions) + 1}"
            known["transaction"] = self._transactions.setdefault(transaction, name)
        if about:
            known |= {"job": about.job.name, "job_id": about.id, "attempt": player.attempt}
        if site := self._env.script.current_site():
            known["site"] = replace(site, file=self._env.script.path.name)
        self.events.append(Event(kind, self._process, len(self.events) + 1, **known | fields))


def _state_of(record: Record, committed: dict[Watch, dict[str, str]], own: States) -> str:
    rows = record.watch.rows(record.key)
    return record.watch.join(
        [own.get((watch, key), committed[watch].get(key, MISSING)) for watch, key in rows]
    )


def _own_state_of(
    record: Record, committed: dict[Watch, dict[str, str]], own: States
) -> str | None:
    written = any(row in own for row in record.watch.rows(record.key))
    return _state_of(record, committed, own) if written else None


def _statement_text(sent: Statement) -> str:
    sql = sent.sql
    if words := _about_the_job_table(sql):
        return words
    # The parameters of executemany do not fit the text, which is then shown as it is.
    if sent.params and not sent.cursor.connection.pgconn.pipeline_status:
        with suppress(psycopg.Error, TypeError):
            sql = psycopg.ClientCursor(sent.cursor.connection).mogrify(sql, sent.params)
    return _short(_QUOTED_OR_COMMENT.sub(r"\1", sql))


def _result_text(sent: Statement) -> str:
    if sent.error:
        return f"\n-> {_short(describe(sent.error))}"
    if _about_the_job_table(sent.sql):
        return ""
    rows = sent.cursor and sent.cursor.pgresult
    if not rows or not rows.nfields or rows.binary_tuples:
        return ""
    if rows.ntuples != 1:
        return f"\n-> {rows.ntuples} rows" if rows.ntuples else "\n-> no row"
    values = (rows.get_value(0, column) for column in range(rows.nfields))
    texts = ("NULL" if value is None else value.decode(errors="replace") for value in values)
    shown = _short(", ".join(texts))
    return f"\n-> {shown}" if shown else ""


def _control_text(kind: EventKind, savepoint: str | None) -> str:
    words = kind.upper().replace("-", " ")
    if savepoint is None or savepoint.startswith("_pg3_"):
        return words if kind is EventKind.SAVEPOINT or not savepoint else f"{words} SAVEPOINT"
    return f"{words} {savepoint}"


def _call_text(record: Record) -> str:
    args = (str(arg) if isinstance(arg, UUID) else repr(arg) for arg in record.args)
    return _short(f"{record.job.name}({', '.join(args)})")


def _message_text(channel: str, values: dict[str, object]) -> str:
    return _short(" ".join([f"send {channel}", *(f"{k}={v!r}" for k, v in values.items())]))


def _about_the_job_table(sql: str) -> str | None:
    return next((words for pattern, words in _JOB_TABLE.items() if pattern.search(sql)), None)


def _short(text: str) -> str:
    return textwrap.shorten(text, _LONGEST, placeholder=" ...")
