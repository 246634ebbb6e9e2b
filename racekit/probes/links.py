"""A `Link` is racekit's view of one connection. It turns statements into transaction events.

Every statement takes the same path: the probe calls `before`, lets the driver send it, and calls
`after`. Applications run thousands a second, so that path asks the driver only where the answer
can be news.
"""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Iterable
from enum import Enum, auto
from time import time
from typing import Any

from racekit.events import EventKind
from racekit.probes import context, failures, stream
from racekit.probes.callbacks import run_all
from racekit.probes.context import claimed
from racekit.probes.publications import in_progress
from racekit.probes.sql import DATA_VERBS, MYSQL_SQL, STANDARD_SQL, Command, Commands, Verb
from racekit.probes.transactions import (
    ANY_STATEMENT,
    COMMITTED,
    EXPLICIT,
    IMPLICIT,
    ROLLED_BACK,
    UNSEEN,
    Level,
    Origin,
    Outcome,
    PossibleWrite,
    Transaction,
)

POSTGRESQL, MYSQL, SQLITE = "postgresql", "mysql", "sqlite"

_numbers = itertools.count(1)
_BEGIN_IMPLICITLY = DATA_VERBS | {Verb.SAVEPOINT}
# Before Python 3.12, looking a member up on an enum is slow.
_WRITE, _BEGIN, _COMMIT = Verb.WRITE, Verb.BEGIN, Verb.COMMIT
_BEGAN, _COMMITTED = EventKind.BEGIN, EventKind.COMMIT


class Status(Enum):
    IDLE = auto()
    OPEN = auto()
    ABORTED = auto()
    """Open, but a statement failed: the server will answer COMMIT by rolling back."""
    BUSY = auto()
    """A statement is running, so the driver cannot tell."""


IDLE, OPEN, ABORTED = Status.IDLE, Status.OPEN, Status.ABORTED


class Statement:
    aborted_before = False
    error: BaseException | None = None
    levels: tuple[Level, ...] = ()
    """For a write that has run: `Link.levels` as they were then."""

    def __init__(self, link: Link, sql: str, commands: Commands, params: Any, cursor: Any) -> None:
        self.link = link
        self.sql = sql
        self.commands = commands
        self.params = params
        self.cursor = cursor


class Link:
    """It tracks savepoints and writes itself, but asks the driver if a transaction is open."""

    library = ""
    physical = True
    """False for an ORM session, whose statements are reported by the connections under it."""
    alias: str | None = None

    def __init__(self, dialect: str = POSTGRESQL) -> None:
        self.number = next(_numbers)
        self.dialect = dialect
        self.parsed = MYSQL_SQL if dialect == MYSQL else STANDARD_SQL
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
        """The origin of a level that the next BEGIN or SAVEPOINT opens."""
        self.blocks: list[str | None] = []
        """An upper layer's open blocks, which no plain statement ends. Each is None, or its
        level's name if it has made no savepoint."""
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
        commands, transaction = self.parsed[sql], self.transaction
        statement = Statement(self, sql, commands, params, cursor)
        if not (self.blocks and commands.keeps_open and transaction and not transaction.awaited):
            status = self.status()
            if status is not (OPEN if transaction else IDLE):
                self._follow(status, UNSEEN)
                statement.aborted_before, transaction = status is ABORTED, self.transaction
            if transaction and not commands.keeps_open and (transaction.followers or self.session):
                self._note_ending()
        if transaction and transaction not in claimed():
            context.claim(transaction)
        if stream.hears_statements:
            for listener in stream.listeners:
                listener.before_statement(statement)
        self.running += 1
        return statement

    def after(self, statement: Statement, rows: int = -1) -> None:
        """`rows` is how many rows the statement changed, or -1 if that is not known."""
        self.running -= 1
        if stream.hears_statements:
            for listener in stream.listeners:
                listener.after_statement(statement)
        if in_progress():
            self._note_if_it_stored(statement)
        commands = statement.commands
        if statement.error is not None:
            self.failed_on(statement.error, commands, aborted=statement.aborted_before)
            self._follow(self.status(), IMPLICIT)
            return
        if self.transaction is None and commands and commands[0].verb in _BEGIN_IMPLICITLY:
            self._follow(self.status(), IMPLICIT)
        if commands.only_reads:
            return
        aborted = statement.aborted_before
        for command in commands:
            if command.verb is _WRITE:
                self._wrote(command, statement, rows if commands.only_writes else -1)
            else:
                self._apply(command, aborted)
            # In an aborted transaction, only what ends that state can succeed.
            aborted = False
        if not commands.keeps_open:
            self._follow(self.status(), IMPLICIT)

    def _note_ending(self) -> None:
        for level in self.levels():
            # A session's first connection to commit may already show the job's row.
            if level.transaction.link is self or not level.transaction.ending_since:
                level.transaction.ending_since = time()

    def _note_if_it_stored(self, statement: Statement) -> None:
        """A queue that is a table stores its job through a statement inside the enqueue call."""
        if (publication := in_progress()) is None or not publication.stored_by:
            return
        verbs = DATA_VERBS if publication.stored_by == "statement" else {Verb.WRITE}
        if any(command.verb in verbs for command in statement.commands):
            new = (link for link in (self, self.session) if link not in publication.carriers)
            publication.carriers += tuple(filter(None, new))

    def report(self, sql: str, send: Callable[..., Any], *args: Any) -> Any:
        """Call `send(*args)`, and report it as the statement `sql`."""
        statement = self.before(sql)
        try:
            return send(*args)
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
            for level in self.levels():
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
        self._opened(self.transaction.root, _BEGAN)

    def savepoint(self, name: str, origin: Origin) -> None:
        if self.transaction:
            self.transaction.savepoint(name, origin)
            context.claim(self.transaction)
            self._opened(self.transaction.level, EventKind.SAVEPOINT)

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

    def _wrote(self, command: Command, statement: Statement, rows: int) -> None:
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
        if context.loans:
            context.note_write()
        statement.levels = levels = self.levels()
        for level in levels:
            level.written = True
            if certain:
                level.changed = True
        for table in command.tables or (None,):
            for hear in stream.on_write:
                hear(statement, table)

    def end(self, outcome: Outcome) -> None:
        if (transaction := self.transaction) is None:
            return
        if transaction.may_have_ended and outcome is Outcome.ROLLED_BACK:
            outcome = Outcome.UNKNOWN
        transaction.end(outcome)
        try:
            if transaction.followers or stream.on_boundary:
                undone = EventKind.ROLLBACK if outcome is ROLLED_BACK else EventKind.OUTCOME_UNKNOWN
                self._emit(_COMMITTED if outcome is COMMITTED else undone)
        finally:
            self.transaction = None
        if transaction.level.on_close or transaction.level.parent:
            _notify(transaction.level)
        if self.subordinate and self.session:
            self.session.ended_below(transaction)

    def levels(self) -> tuple[Level, ...]:
        """The innermost level of the connection's transaction, and of the session's above it."""
        if self.transaction is None:
            return ()
        if self.session and self.session.transaction:
            return self.transaction.level, self.session.transaction.level
        return (self.transaction.level,)

    def _may_have_written(self, functions: Iterable[str]) -> None:
        if self.transaction is None:
            return
        self.transaction.question_due = True
        levels = self.levels()
        last = {level.possible_writes[-1] if level.possible_writes else None for level in levels}
        if len(last) == 1 and (shared := last.pop()) and shared.wrote is None:
            shared.functions.update(functions)
            return
        possible = PossibleWrite(functions)
        for level in levels:
            unrefuted = (each for each in level.possible_writes if each.wrote is not False)
            level.possible_writes = (*unrefuted, possible)

    def _follow(self, status: Status, origin: Origin) -> None:
        """Catch up with what no statement showed: a driver's own BEGIN, a lost connection."""
        if self.transaction is None:
            if status is OPEN or status is ABORTED:
                self.begin(origin)
        elif status is IDLE and not self.transaction.prepared:
            self.end(Outcome.ROLLED_BACK)

    def _apply(self, command: Command, aborted: bool) -> None:
        """Follow a command that has succeeded, and is neither a write nor a mere read."""
        verb, transaction = command.verb, self.transaction
        if transaction is None:
            if verb is _BEGIN:
                self.begin(IMPLICIT if self.running else self.next_origin)
        elif verb in DATA_VERBS:
            self._called(command)
        elif transaction.prepared and not command.two_phase:
            self._leave_prepared()
            self._apply(command, aborted)
        elif verb is _COMMIT:
            self.end(ROLLED_BACK if aborted else COMMITTED)
        elif verb is Verb.ROLLBACK:
            self.end(ROLLED_BACK)
        elif verb is Verb.SAVEPOINT:
            self.savepoint(command.savepoint, self.next_origin)
        elif verb is Verb.RELEASE:
            self.release(command.savepoint)
        elif verb is Verb.ROLLBACK_TO:
            self.rollback_to(command.savepoint)
        elif verb is Verb.PREPARE and not aborted:
            transaction.prepared = True

    def _called(self, command: Command) -> None:
        """The text of `SELECT pay(7)` or `EXECUTE plan` does not say whether it wrote."""
        if command.calls_function:
            for level in self.levels():
                level.transaction.maybe_written = True
        if command.calls_function and command.verb is Verb.OTHER:
            self._may_have_written([ANY_STATEMENT])
        elif command.functions and self.dialect != SQLITE:
            self._may_have_written(command.functions)

    def _leave_prepared(self) -> None:
        """The connection has moved on, and whoever finishes the transaction may do so any time."""
        assert self.transaction is not None
        self.transaction.receipt = None
        self.end(Outcome.UNKNOWN)

    def _opened(self, level: Level, kind: EventKind) -> None:
        for hear in stream.on_open:
            hear(level)
        if stream.on_boundary:
            self._emit(kind, level.name)

    def _emit(self, kind: EventKind, savepoint: str | None = None) -> None:
        for hear in stream.on_boundary:
            hear(kind, self, savepoint)
        if self.transaction:
            for follow in self.transaction.followers:
                follow(kind, savepoint)


def _notify(innermost: Level) -> None:
    level: Level | None = innermost
    while level and level.closed:
        waiting, level.on_close = level.on_close, {}
        for callback in tuple(waiting.values()):
            callback()
        level = level.parent
