"""Turns the statements on one connection into transaction events."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from racekit.events import EventKind
from racekit.probes import context, stream
from racekit.probes.sql import Command, Verb, commands
from racekit.probes.transactions import Level, Transaction

_numbers = itertools.count(1)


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

    def __init__(self) -> None:
        self.number = next(_numbers)
        self.transaction: Transaction | None = None
        self.ready: deque[Callable[[], object]] = deque()

    @property
    def level(self) -> Level | None:
        return self.transaction.level if self.transaction else None

    def status(self) -> Status:
        raise NotImplementedError

    def prepare_callbacks(self) -> None:
        """See to it that `ready` is run as soon as the application could use the connection."""

    def open_transaction(self) -> Transaction | None:
        self._follow(self.status())
        return self.transaction

    def before(self, sql: str, params: Any = None, cursor: Any = None) -> Statement:
        status = self.status()
        self._follow(status)
        if self.transaction:
            context.claim(self.transaction)
        statement = Statement(self, sql, commands(sql), params, cursor, status is Status.ABORTED)
        for listener in stream.listeners:
            listener.before_statement(statement)
        return statement

    def after(self, statement: Statement, *, rows: int = -1) -> None:
        for listener in stream.listeners:
            listener.after_statement(statement)
        status = self.status()
        if statement.error is None:
            aborted = statement.aborted_before
            for command in statement.commands:
                aborted = aborted and command.verb is not Verb.ROLLBACK_TO
                self._apply(command, aborted, rows if len(statement.commands) == 1 else -1)
        self._follow(status)

    def begin(self) -> None:
        self.transaction = Transaction(self)
        context.claim(self.transaction)
        self._emit(EventKind.BEGIN)

    def end(self, *, committed: bool) -> None:
        if (transaction := self.transaction) is None:
            return
        transaction.end(committed=committed)
        try:
            self._emit(EventKind.COMMIT if committed else EventKind.ROLLBACK)
        finally:
            self.transaction = None
        for callback in transaction.on_end:
            callback()
        transaction.on_end.clear()

    def _follow(self, status: Status) -> None:
        """Catch up with what no statement showed: a lost connection, an earlier BEGIN."""
        if self.transaction is None:
            if status is Status.OPEN or status is Status.ABORTED:
                self.begin()
        elif status is Status.IDLE and not self.transaction.prepared:
            self.end(committed=False)

    def _apply(self, command: Command, aborted: bool, rows: int) -> None:
        verb, transaction = command.verb, self.transaction
        if verb is Verb.READ or verb is Verb.OTHER:
            return
        if verb is Verb.WRITE:
            if rows != 0 or not command.counts_rows:
                for table in command.tables or (None,):
                    if transaction:
                        transaction.level.written[table] = None
                    self._emit(EventKind.WRITE, table)
        elif transaction is None:
            if verb is Verb.BEGIN:
                self.begin()
        elif verb is Verb.PREPARE and not aborted:
            transaction.prepared = True
        elif verb is Verb.COMMIT or verb is Verb.ROLLBACK:
            self.end(committed=verb is Verb.COMMIT and not aborted)
        elif verb is Verb.SAVEPOINT:
            transaction.savepoint(command.savepoint)
            self._emit(EventKind.SAVEPOINT, command.savepoint)
        elif verb is Verb.RELEASE:
            transaction.release(command.savepoint)
            self._emit(EventKind.RELEASE, command.savepoint)
        elif verb is Verb.ROLLBACK_TO:
            transaction.rollback_to(command.savepoint)
            self._emit(EventKind.ROLLBACK_TO, command.savepoint)

    def _emit(self, kind: EventKind, name: str | None = None) -> None:
        for listener in stream.listeners:
            listener.on_database_event(kind, self, name)
