"""The two faults that undo the request's work, slipped in between its own statements."""

from __future__ import annotations

from racekit.lab.faults import ROLLBACK, SAVEPOINT_ROLLBACK, Injector, RequestFailed
from racekit.lab.setup.sessions import ActorSession
from racekit.probes.links import Statement
from racekit.probes.sql import DATA_VERBS, Verb
from racekit.probes.transactions import Transaction


class Rollbacks:
    def __init__(self, injector: Injector, session: ActorSession) -> None:
        self._injector, self._session = injector, session
        self._enqueued_in: Transaction | None = None
        self._marked: Transaction | None = None
        self._intervening = False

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
