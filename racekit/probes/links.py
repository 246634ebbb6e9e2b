"""Turns the statements on one connection into transaction events."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from racekit.events import EventKind
from racekit.probes import context, failures, stream
from racekit.probes.callbacks import run_all
from racekit.probes.sql import DATA_VERBS, Command, Verb, commands
from racekit.probes.transactions import (
    ANY_STATEMENT,
    EXPLICIT,
    IMPLICIT,
    UNSEEN,
    Level,
    Origin,
    Outcome,
    PossibleWrite,
    Transaction,
)

POSTGRESQL, MYSQL, SQLITE = "postgresql", "mysql", "sqlite"

_numbers = itertools.count(1)
_MAY_END = (Verb.COMMIT, Verb.ROLLBACK, Verb.PREPARE, Verb.OTHER)
_BEGIN_IMPLICITLY = DATA_VERBS | {Verb.SAVEPOINT}
_ENDINGS = {
    Outcome.COMMITTED: EventKind.COMMIT,
    Outcome.ROLLED_BACK: EventKind.ROLLBACK,
    Outcome.UNKNOWN: EventKind.OUTCOME_UNKNOWN,
}


class Status(Enum):
    IDLE = auto()
    OPEN = auto()
    ABORTED = auto()
    """Open, but a statement failed: the server will answer COMMIT by rolling back."""
    BUSY = auto()
    """A statement is running, so the driver cannot tell."""


@dataclass(slots=True)
class Statement:
    link: Link
    sql: str
    commands: tuple[Command, ...]
    params: Any
    cursor: Any
    aborted_before: bool
    error: BaseException | None = None


class Link:
    """A probe's view of one connection. Whether it is in a transaction is the driver's word."""

    library = ""
    physical = True
    """False for an ORM session, whose statements are reported by the connections under it."""
    alias: str | None = None
    dialect = POSTGRESQL

    def __init__(self) -> None:
        self.number = next(_numbers)
        self.transaction: Transaction | None = None
        self.upcoming: Transaction | None = None
        """In `with connection:`, the transaction that the block's first statement will begin."""
        self.placeholder: Transaction | None = None
        """The code that entered the block claims this in place of `upcoming`, since the first
        statement may come from another task, which then owns the transaction."""
        self.ready: deque[Callable[[], object]] = deque()
        self.running = 0
        """How many statements are in progress. A driver's own BEGIN makes it two."""
        self.next_origin = EXPLICIT
        self.session: Link | None = None
        """The ORM session that is using this connection."""
        self.subordinate = False
        """That session began the transaction and will end it, so it speaks for this link."""
        self.joined = False
        """A session has worked inside a transaction that other code began on this link."""

    @property
    def level(self) -> Level | None:
        return self.transaction.level if self.transaction else None

    @property
    def commit_replaced(self) -> bool:
        """Whether a test has swapped the commit for something that cannot be seen."""
        return False

    def status(self) -> Status:
        raise NotImplementedError

    def is_steady(self) -> bool:
        """Whether the layer is in a block that only its own COMMIT or ROLLBACK can end."""
        return False

    def dbapi_connection(self) -> Any:
        """For an upper layer: the DB-API connection under it, if it has one now."""
        return None

    def driver_connection(self) -> Any:
        """The driver's own connection, if there is one now."""
        return self.dbapi_connection()

    def is_unmoved(self) -> bool:
        """After a COMMIT that raised: whether the driver says that it is still in a transaction."""
        return self.status() in (Status.OPEN, Status.ABORTED)

    def dbapi_cursor(self) -> Any:
        """One that takes the SQL and the parameters of this link's statements."""
        return self.dbapi_connection().cursor()

    def links_below(self) -> list[Link]:
        """For a session: the connections that it uses or is bound to."""
        return []

    def unflushed(self) -> list[tuple[str, str]]:
        """An ORM's changes that are not yet SQL: each one's table, and words for it."""
        return []

    def ended_below(self, transaction: Transaction) -> None:
        """For a session: a transaction that it began on one of its connections has ended."""

    def prepare_callbacks(self) -> None:
        """See to it that `ready` is run as soon as the application could use the connection."""

    def run_callbacks(self) -> None:
        if self.ready:
            run_all(self.ready)

    def open_transaction(self) -> Transaction | None:
        # While a statement runs, the driver may already be idle though `after` has yet to come.
        if not (self.running and self.transaction):
            self._follow(self.status(), UNSEEN)
        return self.transaction

    def before(self, sql: str, params: Any = None, cursor: Any = None) -> Statement:
        """Call this before a statement is sent, and `after` once it has returned or failed."""
        parts, aborted = commands(sql, self.dialect == MYSQL), False
        if not self._stays_open(parts):
            status = self.status()
            self._follow(status, UNSEEN)
            aborted = status is Status.ABORTED
        if self.transaction:
            context.claim(self.transaction)
        statement = Statement(self, sql, parts, params, cursor, aborted)
        for listener in stream.listeners:
            listener.before_statement(statement)
        self.running += 1
        return statement

    def after(self, statement: Statement, *, rows: int = -1) -> None:
        """`rows` is how many rows the statement changed, or -1 if that is not known."""
        self.running -= 1
        for listener in stream.listeners:
            listener.after_statement(statement)
        parts = statement.commands
        if statement.error is None:
            if self.transaction is None and parts and parts[0].verb in _BEGIN_IMPLICITLY:
                self._follow(self.status(), IMPLICIT)
            aborted = statement.aborted_before
            for command in parts:
                self._apply(command, statement, aborted, rows if len(parts) == 1 else -1)
                # In an aborted transaction, only what ends that state can succeed.
                aborted = False
        elif self.transaction:
            self.failed_on(statement.error, parts, aborted=statement.aborted_before)
        if statement.error or not self._stays_open(parts):
            self._follow(self.status(), IMPLICIT)

    @contextmanager
    def observing(self, sql: str) -> Iterator[None]:
        """Report the block as one statement."""
        statement = self.before(sql)
        try:
            yield
        except BaseException as error:
            statement.error = error
            raise
        finally:
            self.after(statement)

    def failed_on(
        self, error: BaseException, parts: tuple[Command, ...], *, aborted: bool = False
    ) -> None:
        """Follow what a statement that raised did to the open transaction."""
        if (transaction := self.transaction) is None:
            return
        verbs = [command.verb for command in parts]
        if transaction.awaited and Verb.WRITE in verbs and not aborted:
            # The write that a waiting callback was registered for did not come about.
            for level in self._levels():
                level.changed = True
        if self.dialect == MYSQL:
            self._failed_on_mysql(transaction, error, parts)
        elif Verb.COMMIT in verbs:
            refused = failures.is_refusal(error) and len(parts) == 1
            # After a COMMIT and a BEGIN in one string, what is open may be the next transaction.
            after = verbs[verbs.index(Verb.COMMIT) :]
            if aborted or transaction.doomed or refused:
                # SQLite keeps the transaction open when it is too busy to commit.
                if not self.is_unmoved():
                    self.end(Outcome.ROLLED_BACK)
            elif not self.is_unmoved() or (Verb.BEGIN in after and self.status() is Status.ABORTED):
                self.end(Outcome.UNKNOWN)

    def _failed_on_mysql(
        self, transaction: Transaction, error: BaseException, parts: tuple[Command, ...]
    ) -> None:
        """MySQL's drivers do not say whether a transaction is open, so the error has to."""
        failure = failures.on_mysql(error)
        commit = next((command for command in parts if command.verb is Verb.COMMIT), None)
        if failure is failures.Mysql.NOT_RUN:
            return
        if commit and failure is failures.Mysql.CUT_OFF:
            self.end(Outcome.UNKNOWN)
        elif commit and commit.implied:
            # That commit comes first, and stands even if the statement then fails.
            self.end(Outcome.COMMITTED if commit is parts[0] else Outcome.UNKNOWN)
        elif failure is failures.Mysql.ROLLED_BACK:
            self.end(Outcome.ROLLED_BACK)
        elif commit:
            self.end(Outcome.UNKNOWN)
        elif failure is failures.Mysql.MAY_HAVE_ROLLED_BACK:
            transaction.may_have_rolled_back = transaction.question_due = True

    def closing(self) -> None:
        """The application is closing the connection, or leaving its `with` block."""
        if self.transaction and self.transaction.prepared:
            self._leave_prepared()
        if upcoming := self.upcoming:
            self._stop_expecting()
            upcoming.end(Outcome.ROLLED_BACK)
            _notify(upcoming.root)

    def expect_transaction(self) -> None:
        """`with connection:` was entered. Callbacks wait for it even before its first statement."""
        if self.open_transaction() is None and self.upcoming is None:
            self.upcoming, self.placeholder = (Transaction(self, IMPLICIT) for _ in range(2))
            context.claim(self.placeholder)
            self.upcoming.process = self.placeholder.process

    def _stop_expecting(self) -> None:
        assert self.placeholder is not None
        self.placeholder.end(Outcome.ROLLED_BACK)
        self.upcoming = self.placeholder = None

    def begin(self, origin: Origin) -> None:
        if upcoming := self.upcoming:
            self._stop_expecting()
            self.transaction, upcoming.root.origin = upcoming, origin
        else:
            self.transaction = Transaction(self, origin)
        context.claim(self.transaction)
        self._emit(EventKind.BEGIN)

    def savepoint(self, name: str, origin: Origin) -> None:
        if self.transaction:
            self.transaction.savepoint(name, origin)
            context.claim(self.transaction)
            self._emit(EventKind.SAVEPOINT, name)

    def release(self, name: str) -> None:
        if self.transaction:
            innermost = self.transaction.level
            self.transaction.release(name)
            self._emit(EventKind.RELEASE, name)
            _notify(innermost)

    def rollback_to(self, name: str) -> None:
        if self.transaction:
            self.transaction.rollback_to(name)
            self._emit(EventKind.ROLLBACK_TO, name)

    def wrote(self, command: Command, statement: Statement, rows: int) -> None:
        """A write has run. `rows` is how many rows it changed, or -1 if that is not known."""
        if rows == 0 and command.counts_rows:
            # A trigger or a rule may have sent the rows elsewhere.
            if self.dialect == POSTGRESQL:
                self._may_have_written([ANY_STATEMENT])
            return
        certain = not command.opaque or self.dialect not in (POSTGRESQL, MYSQL)
        if not certain:
            self._may_have_written([ANY_STATEMENT])
            if self.transaction and self.dialect == MYSQL:
                self.transaction.may_have_ended = True
        context.note_write()
        levels = self._levels()
        for table in command.tables or (None,):
            for level in levels:
                level.written[table] = None
                level.changed |= certain
            for listener in stream.listeners:
                listener.on_write(statement, table)

    def end(self, outcome: Outcome) -> None:
        if (transaction := self.transaction) is None:
            return
        if transaction.may_have_ended and outcome is Outcome.ROLLED_BACK:
            outcome = Outcome.UNKNOWN
        transaction.end(outcome)
        try:
            self._emit(_ENDINGS[outcome])
        finally:
            self.transaction = None
        if transaction.level.on_close or transaction.level.parent:
            _notify(transaction.level)
        if self.subordinate and self.session:
            self.session.ended_below(transaction)

    def _levels(self) -> list[Level]:
        """The innermost level of the connection's transaction, and of the session's above it."""
        if self.transaction is None:
            return []
        if self.session and self.session.transaction:
            return [self.transaction.level, self.session.transaction.level]
        return [self.transaction.level]

    def _may_have_written(self, functions: Iterable[str]) -> None:
        if self.transaction is None:
            return
        self.transaction.question_due = True
        levels = self._levels()
        last = {level.possible_writes[-1] if level.possible_writes else None for level in levels}
        if len(last) == 1 and (shared := last.pop()) and shared.wrote is None:
            shared.functions.update(functions)
            return
        possible = PossibleWrite(functions)
        for level in levels:
            unrefuted = (each for each in level.possible_writes if each.wrote is not False)
            level.possible_writes = (*unrefuted, possible)

    def _stays_open(self, parts: tuple[Command, ...]) -> bool:
        """Whether the driver need not be asked, which is most of what a statement costs."""
        simple = len(parts) == 1 and parts[0].verb not in _MAY_END
        transaction = self.transaction
        return simple and transaction is not None and not transaction.awaited and self.is_steady()

    def _follow(self, status: Status, origin: Origin) -> None:
        """Catch up with what no statement showed: a driver's own BEGIN, a lost connection."""
        if self.transaction is None:
            if status is Status.OPEN or status is Status.ABORTED:
                self.begin(origin)
        elif status is Status.IDLE and not self.transaction.prepared:
            self.end(Outcome.ROLLED_BACK)

    def _apply(self, command: Command, statement: Statement, aborted: bool, rows: int) -> None:
        verb = command.verb
        if verb is Verb.READ or verb is Verb.OTHER:
            if command.calls_function:
                for level in self._levels():
                    level.transaction.maybe_written = True
            if verb is Verb.OTHER and command.calls_function:
                self._may_have_written([ANY_STATEMENT])
            elif command.functions and self.dialect != SQLITE:
                self._may_have_written(command.functions)
            return
        if verb is Verb.WRITE:
            self.wrote(command, statement, rows)
        elif self.transaction is None:
            if verb is Verb.BEGIN:
                self.begin(IMPLICIT if self.running else self.next_origin)
        elif self.transaction.prepared and not command.two_phase:
            self._leave_prepared()
            self._apply(command, statement, aborted, rows)
        elif verb is Verb.PREPARE and not aborted:
            self.transaction.prepared = True
        elif verb is Verb.COMMIT or verb is Verb.ROLLBACK:
            committed = verb is Verb.COMMIT and not aborted
            self.end(Outcome.COMMITTED if committed else Outcome.ROLLED_BACK)
        elif verb is Verb.SAVEPOINT:
            self.savepoint(command.savepoint, self.next_origin)
        elif verb is Verb.RELEASE:
            self.release(command.savepoint)
        elif verb is Verb.ROLLBACK_TO:
            self.rollback_to(command.savepoint)

    def _leave_prepared(self) -> None:
        """The connection has moved on, and whoever finishes the transaction may do so any time."""
        assert self.transaction is not None
        self.transaction.receipt = None
        self.end(Outcome.UNKNOWN)

    def _emit(self, kind: EventKind, savepoint: str | None = None) -> None:
        for listener in stream.listeners:
            listener.on_boundary(kind, self, savepoint)


def _notify(innermost: Level) -> None:
    level: Level | None = innermost
    while level and level.closed:
        waiting, level.on_close = level.on_close, {}
        for callback in tuple(waiting.values()):
            callback()
        level = level.parent
