"""Turns the probe's events into pause points, and tells the judge what each one did."""

from __future__ import annotations

from racekit.events import EventKind
from racekit.lab.scheduling.steps import Footprint, Step
from racekit.lab.script_trial import runtime
from racekit.lab.script_trial.runtime import ScriptPlayer, failed_on_data
from racekit.lab.script_trial.touching import narrowed
from racekit.lab.setup.catalog import Reach
from racekit.probes.failures import sqlstate_of
from racekit.probes.links import Link, Statement
from racekit.probes.sql import DATA_VERBS, Verb
from racekit.probes.stream import Listener

_COMPARED_ROWS = 1_000
_FOREIGN_KEY_VIOLATION = "23503"
_SERIALIZATION_FAILURE = "40001"


class Steering(Listener):
    def before_statement(self, statement: Statement) -> None:
        player = _player_on(statement.link)
        # A BEGIN that psycopg sends by itself belongs to the statement that needed it.
        if player is None or player.statement is not None or not statement.commands:
            return
        trial, verb = player.trial, statement.commands[0].verb
        if player.dead:
            trial.risk_crash(player)
        reach = trial.env.reach(statement.sql)
        self._note_writes(player)
        if player.rollbacks and not player.enqueuing and not player.record:
            player.rollbacks.before_statement(statement)
        if verb is Verb.COMMIT and player.enqueues:
            trial.conditions.pauses.at("before-commit")
        elif _reads_dependency(player, reach):
            trial.conditions.pauses.at("before-read")
        self._pause(player, statement, reach)
        player.statement = statement
        player.began_uncommitted = bool(player.record and not player.record.committed)
        trial.narrator.sending(player, statement)

    def after_statement(self, statement: Statement) -> None:
        player = _player_on(statement.link)
        if player is None or player.statement is not statement:
            return
        trial, session = player.trial, player.session
        trial.scheduler.returned(player.actor, statement.error)
        player.statement = None
        trial.narrator.returned(player, statement)
        reach = trial.env.reach(statement.sql)
        if statement.error:
            session.notices.clear()
            # An error gives up the transaction's locks at once.
            trial.scheduler.widen(Footprint(locks=session.locks))
            if _reads_dependency(player, reach) and _had_old_snapshot(player, statement):
                assert player.record is not None
                self._note_state(player, min(player.record.old_states))
            elif _may_have_tripped(player, statement, reach):
                self._note_read(player, statement, reach)
            return
        if all(command.verb is not Verb.WRITE for command in statement.commands):
            self._note_writes(player)
        if _reads_dependency(player, reach):
            self._note_read(player, statement, reach)
            trial.conditions.pauses.at("after-read")

    def on_write(self, statement: Statement, table: str | None) -> None:
        self._on_event(EventKind.WRITE, statement.link, table)

    def on_boundary(self, kind: EventKind, link: Link, savepoint: str | None) -> None:
        self._on_event(kind, link, savepoint)

    def _pause(self, player: ScriptPlayer, statement: Statement, reach: Reach) -> None:
        trial, session, verb = player.trial, player.session, statement.commands[0].verb
        footprint = session.footprint(statement, narrowed(player, statement, reach))
        # The end of a transaction that only read affects no other actor, so it is not a step.
        if player.closing and not (session.locks or player.enqueues):
            return
        # A poller's claim and its commit are one step, which saves many equivalent orders.
        if player.empty_handed and verb is Verb.COMMIT:
            if session.link.transaction and session.link.transaction.has_written:
                trial.scheduler.widen(footprint)
            return
        site = trial.env.script.current_site()
        label = f"{verb.name} on line {site.line}" if site else verb.name
        cleanup = reach.checks_constraints or all(
            command.verb not in (*DATA_VERBS, Verb.COMMIT) for command in statement.commands
        )
        trial.pause(player, Step(player.actor.name, label, footprint), cleanup=cleanup)

    def _on_event(self, kind: EventKind, link: Link, name: str | None) -> None:
        if (player := _player_on(link)) is None or player.dead:
            return
        trial = player.trial
        if kind is EventKind.BEGIN:
            player.session.opened_at = trial.env.script.current_site()
        reported = kind is EventKind.WRITE and self._note_writes(player)
        if kind is EventKind.COMMIT or (kind is EventKind.WRITE and link.transaction is None):
            trial.on_commit(player, wrote=not link.transaction or link.transaction.has_written)
        if not reported:
            trial.narrator.database_event(player, kind, name)
        if kind is EventKind.COMMIT or kind is EventKind.ROLLBACK:
            player.session.locks = 0
        if kind is EventKind.COMMIT and player.enqueues:
            trial.publish_stored_jobs(player)
            trial.conditions.pauses.at("after-commit")

    def _note_writes(self, player: ScriptPlayer) -> bool:
        trial, session = player.trial, player.session
        if not session.notices:
            return False
        transaction = session.link.transaction
        for write in map(trial.env.watches.read_notice, session.notices):
            trial.judge.note_write(write, session.link.level)
            trial.narrator.wrote(player, write)
        session.notices.clear()
        if transaction is None:
            trial.judge.note_commit()
        return True

    def _note_read(self, player: ScriptPlayer, statement: Statement, reach: Reach) -> None:
        """Find out which state of its row the job's statement can have seen."""
        trial, record = player.trial, player.record
        assert record is not None
        question, answer = (record.id, statement.sql, repr(statement.params)), _answer(statement)
        trial.results[question] = answer
        # After a failed statement only the observer can look at the row. Once the change is
        # committed, it no longer sees what the statement's older snapshot saw.
        if record.saw_needed or (statement.error and record.committed):
            return
        connection = player.session.connection if player.session.can_query else trial.env.observer
        state = record.watch.state(connection, record.key)
        expected = trial.conditions.reference.get(question)
        if state == record.watch.needed:
            differs = expected is not None and expected != answer
            record.read_across_commit |= differs and player.began_uncommitted and record.committed
        elif answer is not None and answer == expected and not _may_copy(player, statement, reach):
            # It got what it gets after the commit, so it read another row or column.
            return
        self._note_state(player, state)

    def _note_state(self, player: ScriptPlayer, state: str) -> None:
        trial, record = player.trial, player.record
        assert record is not None
        was_old = trial.judge.note_read(
            record,
            state,
            trial.env.script.current_site(),
            late=player.started_after_commit,
            on_replica=player.on_replica,
        )
        trial.narrator.observed(player, state, was_old)


def _player_on(link: Link) -> ScriptPlayer | None:
    player = runtime.current.get()
    if player is None or player.session.link is link:
        return player
    return player.reader if player.reader and player.reader.session.link is link else None


def _error_code(statement: Statement) -> str | None:
    return sqlstate_of(statement.error) if statement.error else None


def _reads_dependency(player: ScriptPlayer, reach: Reach) -> bool:
    return bool(player.record and not player.enqueuing and player.record.watch.tables & reach.names)


def _had_old_snapshot(player: ScriptPlayer, statement: Statement) -> bool:
    """Whether the server refused the statement because the awaited commit came after it began."""
    refused = _error_code(statement) == _SERIALIZATION_FAILURE
    return refused and player.began_uncommitted and bool(player.record and player.record.committed)


def _may_have_tripped(player: ScriptPlayer, statement: Statement, reach: Reach) -> bool:
    """Whether the old state can be what the statement failed on, as when a parent is missing."""
    code = _error_code(statement)
    if player.record is None or player.enqueuing:
        return False
    # After an error only the observer can look, and it cannot see an inline caller's writes.
    if player.inline:
        return False
    if code == _FOREIGN_KEY_VIOLATION:
        return bool(player.record.watch.tables & reach.checks)
    return failed_on_data(statement.error) and _reads_dependency(player, reach)


def _may_copy(player: ScriptPlayer, statement: Statement, reach: Reach) -> bool:
    """Whether the statement can have put the old value somewhere other than its result."""
    assert player.record is not None
    columns = {change.column for change in player.record.job.changes}
    writes = reach.opaque or any(command.verb is Verb.WRITE for command in statement.commands)
    return writes and not reach.names.isdisjoint({*columns, "*"})


def _answer(statement: Statement) -> object:
    """The statement's result, or None where it is yet to be fetched."""
    if statement.error:
        return _error_code(statement)
    result = statement.cursor and statement.cursor.pgresult
    if not result or not result.command_status or result.command_status.startswith(b"DECLARE"):
        return None
    rows, columns = range(min(result.ntuples, _COMPARED_ROWS)), range(result.nfields)
    return result.command_status, sorted(
        [repr(result.get_value(row, column)) for column in columns] for row in rows
    )
