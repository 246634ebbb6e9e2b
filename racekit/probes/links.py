"""Turns the statements on one connection into transaction events."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from racekit.events import EventKind
from racekit.probes import context, stream
from racekit.probes.callbacks import run_all
from racekit.probes.sql import DATA_VERBS, Command, Verb, commands
from racekit.probes.transactions import EXPLICIT, IMPLICIT, UNSEEN, Level, Origin, Transaction

_numbers = itertools.count(1)
_CLOSED_UNSEEN = (
    "after-commit callbacks were dropped: their transaction was closed without a commit, and began "
    "too early for racekit to know whether it wrote. Call racekit.install() at start-up."
)
_PREPARED_AND_LEFT = (
    "after-commit callbacks were dropped: their transaction was prepared for a two-phase commit, "
    "and racekit follows that only if the same connection finishes it next."
)
_MAY_END = (Verb.COMMIT, Verb.ROLLBACK, Verb.PREPARE, Verb.OTHER)
_BEGIN_IMPLICITLY = DATA_VERBS | {Verb.SAVEPOINT}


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

    def __init__(self) -> None:
        self.number = next(_numbers)
        self.transaction: Transaction | None = None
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

    def dbapi_cursor(self) -> Any:
        """One that takes the SQL and the parameters of this link's statements."""
        return self.dbapi_connection().cursor()

    def links_below(self) -> list[Link]:
        """For a session: the connections that it uses or is bound to."""
        return []

    def unflushed(self) -> list[tuple[str, str]]:
        """An ORM's changes that are not yet SQL: each one's table, and words for it."""
        return []

    def prepare_callbacks(self) -> None:
        """See to it that `ready` is run as soon as the application could use the connection."""

    def run_callbacks(self) -> None:
        if self.ready:
            run_all(self.ready)

    def open_transaction(self) -> Transaction | None:
        self._follow(self.status(), UNSEEN)
        return self.transaction

    def before(self, sql: str, params: Any = None, cursor: Any = None) -> Statement:
        """Call this before a statement is sent, and `after` once it has returned or failed."""
        parts, aborted = commands(sql), False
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

    def closing(self) -> None:
        """The application is closing the connection, which is not the same as rolling back."""
        if transaction := self.transaction:
            aborted = self.status() is Status.ABORTED
            transaction.closed_unwritten = not (aborted or transaction.has_written)
            if transaction.root.origin.unseen and transaction.root.on_close:
                _warn(_CLOSED_UNSEEN)

    def begin(self, origin: Origin) -> None:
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

    def wrote(self, table: str | None, statement: Statement) -> None:
        if self.transaction:
            self.transaction.level.written[table] = None
            if self.session and (level := self.session.level):
                level.written[table] = None
        for listener in stream.listeners:
            listener.on_write(statement, table)

    def end(self, *, committed: bool) -> None:
        if (transaction := self.transaction) is None:
            return
        transaction.end(committed=committed)
        try:
            self._emit(EventKind.COMMIT if committed else EventKind.ROLLBACK)
        finally:
            self.transaction = None
        if transaction.level.on_close or transaction.level.parent:
            _notify(transaction.level)

    def _stays_open(self, parts: tuple[Command, ...]) -> bool:
        """Whether the driver need not be asked, which is most of what a statement costs."""
        simple = len(parts) == 1 and parts[0].verb not in _MAY_END
        return simple and self.transaction is not None and self.is_steady()

    def _follow(self, status: Status, origin: Origin) -> None:
        """Catch up with what no statement showed: a driver's own BEGIN, a lost connection."""
        if self.transaction is None:
            if status is Status.OPEN or status is Status.ABORTED:
                self.begin(origin)
        elif status is Status.IDLE and not self.transaction.prepared:
            self.end(committed=False)

    def _apply(self, command: Command, statement: Statement, aborted: bool, rows: int) -> None:
        verb = command.verb
        if verb is Verb.READ or verb is Verb.OTHER:
            if command.calls_function:
                for link in filter(None, (self, self.session)):
                    if link.transaction:
                        link.transaction.maybe_written = True
            return
        if verb is Verb.WRITE:
            if rows != 0 or not command.counts_rows:
                for table in command.tables or (None,):
                    self.wrote(table, statement)
        elif self.transaction is None:
            if verb is Verb.BEGIN:
                self.begin(IMPLICIT if self.running else self.next_origin)
        elif self.transaction.prepared and not command.two_phase:
            self._leave_prepared(self.transaction)
            self._apply(command, statement, aborted, rows)
        elif verb is Verb.PREPARE and not aborted:
            self.transaction.prepared = True
        elif verb is Verb.COMMIT or verb is Verb.ROLLBACK:
            self.end(committed=verb is Verb.COMMIT and not aborted)
        elif verb is Verb.SAVEPOINT:
            self.savepoint(command.savepoint, self.next_origin)
        elif verb is Verb.RELEASE:
            self.release(command.savepoint)
        elif verb is Verb.ROLLBACK_TO:
            self.rollback_to(command.savepoint)

    def _leave_prepared(self, transaction: Transaction) -> None:
        """The connection has moved on, so its next COMMIT is not this transaction's."""
        if transaction.root.on_close:
            _warn(_PREPARED_AND_LEFT)
        self.end(committed=False)

    def _emit(self, kind: EventKind, savepoint: str | None = None) -> None:
        for listener in stream.listeners:
            listener.on_boundary(kind, self, savepoint)


def _notify(innermost: Level) -> None:
    level: Level | None = innermost
    while level and level.closed:
        waiting, level.on_close = level.on_close, []
        for callback in waiting:
            callback()
        level = level.parent


def _warn(message: str) -> None:
    import logging

    logging.getLogger("racekit").warning(message)
