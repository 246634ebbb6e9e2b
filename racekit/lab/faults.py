"""What goes wrong in a schedule, besides the order of its steps."""

from __future__ import annotations

from racekit.lab.lanes import Lane
from racekit.lab.scripts import unknown
from racekit.probes.links import Statement
from racekit.probes.sql import DATA_VERBS, Verb
from racekit.probes.transactions import Transaction


class RequestFailed(BaseException):
    """Not an Exception, so that a script's own `except Exception` cannot cancel the fault."""


class Fault:
    """Nothing but the order of steps varies."""

    name = "none"
    needs = ""
    """What a scenario must do for this fault to apply to it."""

    def __init__(self, point: int | None = None) -> None:
        """Strikes at the `point`-th chance. With no point it only counts its chances."""
        self.point = point
        self.chances = 0
        self.struck = False
        self._enqueued_in: Transaction | None = None

    def before_enqueue(self, lane: Lane) -> None:
        pass

    def after_enqueue(self, lane: Lane) -> None:
        self._enqueued_in = lane.link.transaction

    def before_statement(self, lane: Lane, statement: Statement) -> None:
        """Called for the request's own statements, outside its enqueue calls."""

    def _follows_enqueue(self, lane: Lane) -> bool:
        return self._enqueued_in is not None and self._enqueued_in is lane.link.transaction

    def _strikes(self) -> bool:
        if self.struck:
            return False
        self.struck = self.chances == self.point
        self.chances += 1
        return self.struck


class Rollback(Fault):
    """The request's transaction rolls back after the enqueue call."""

    name = "rollback"
    needs = "a request that enqueues inside a transaction and then commits it"

    def before_statement(self, lane: Lane, statement: Statement) -> None:
        can_fail = _verb(statement) in (*DATA_VERBS, Verb.COMMIT)
        if can_fail and self._follows_enqueue(lane) and self._strikes():
            raise RequestFailed


class SavepointRollback(Fault):
    """A savepoint around the write and the enqueue call rolls back; the transaction commits."""

    name = "savepoint-rollback"
    needs = Rollback.needs
    _marked: Transaction | None = None
    _intervening = False

    def before_enqueue(self, lane: Lane) -> None:
        if lane.link.transaction:
            self._mark(lane)

    def before_statement(self, lane: Lane, statement: Statement) -> None:
        verb = _verb(statement)
        if self._intervening or verb in (Verb.BEGIN, Verb.ROLLBACK):
            return
        if verb is not Verb.COMMIT:
            self._mark(lane)
        elif self._follows_enqueue(lane) and self._strikes():
            self._send(lane, "ROLLBACK TO SAVEPOINT fault")

    def _mark(self, lane: Lane) -> None:
        if self.point is None or self.struck:
            return
        if lane.link.transaction is None and not lane.connection.autocommit:
            self._send(lane, "BEGIN")
        if lane.link.transaction not in (None, self._marked):
            self._marked = lane.link.transaction
            self._send(lane, "SAVEPOINT fault")

    def _send(self, lane: Lane, sql: str) -> None:
        self._intervening = True
        lane.control(sql)
        self._intervening = False


def _verb(statement: Statement) -> Verb:
    return statement.commands[0].verb if statement.commands else Verb.OTHER


FAULTS: dict[str, type[Fault]] = {f.name: f for f in (Fault, Rollback, SavepointRollback)}


def fault_named(name: str) -> type[Fault]:
    if name not in FAULTS:
        raise unknown("fault", name, FAULTS)
    return FAULTS[name]
