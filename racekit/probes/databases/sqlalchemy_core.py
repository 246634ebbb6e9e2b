"""SQLAlchemy's connections, sync and async, on any dialect.

The ends of a transaction are patched, since the `commit` event fires before COMMIT is sent.
"""

from __future__ import annotations

import sys
import weakref
from functools import partial
from typing import Any

import sqlalchemy
from sqlalchemy import event
from sqlalchemy.engine import Connection, Engine, NestedTransaction, RootTransaction
from sqlalchemy.pool.base import _ConnectionRecord

from racekit.probes import context, layers, questions
from racekit.probes.callbacks import Ready, run_all
from racekit.probes.links import MYSQL, SQLITE, Link, Statement, Status
from racekit.probes.patches import Function, Patches
from racekit.probes.sql import Verb
from racekit.probes.transactions import EXPLICIT, IMPLICIT, Outcome

_ENDINGS = {
    "_commit_impl": "COMMIT",
    "_rollback_impl": "ROLLBACK",
    "_commit_twophase_impl": "COMMIT PREPARED",
    "_rollback_twophase_impl": "ROLLBACK PREPARED",
}


class CoreLink(Link):
    library = "SQLAlchemy"

    def __init__(self, connection: Any) -> None:
        super().__init__(MYSQL if connection.dialect.name == "mariadb" else connection.dialect.name)
        self._connection = weakref.ref(connection)
        self.sending: Statement | None = None
        self.failed = False
        """For asyncpg, which does not tell an aborted transaction from an open one."""
        self.ending = False
        self.autocommit = _autocommits(connection)
        self.own_driver()

    def own_driver(self) -> None:
        # A dialect sets itself up on a `Connection` of its own, which it never closes.
        if not layers.connecting.get() and (driver := _driver(self._connection())) is not None:
            layers.own(driver, self)

    def run_callbacks(self) -> None:
        run_outside_block(self._connection(), self.ready)

    def driver_connection(self) -> Any:
        connection = self._connection()
        return None if connection is None else _driver(connection)

    def is_unmoved(self) -> bool:
        return layers.driver_status(self.driver_connection()) in (Status.OPEN, Status.ABORTED)

    def after(self, statement: Statement, rows: int = -1) -> None:
        super().after(statement, rows)
        if self.dialect == SQLITE and self.transaction and not self.joined:
            self._follow_sqlite(statement)

    def _follow_sqlite(self, statement: Statement) -> None:
        """SQLAlchemy believes in a transaction even where Python's sqlite3 has begun none.

        Then a write commits by itself, and so does the release of the outermost savepoint.
        """
        assert self.transaction is not None
        verbs = {command.verb for command in statement.commands}
        if self.transaction.root.origin.test_case or verbs.isdisjoint((Verb.WRITE, Verb.RELEASE)):
            return
        if getattr(self.driver_connection(), "in_transaction", True):
            return
        is_ddl = any(command.opaque for command in statement.commands)
        if statement.error is None and not is_ddl:
            self.end(Outcome.COMMITTED)
            self.begin(IMPLICIT)

    def ask_before(self, connection: Any, sql: str) -> None:
        try:
            questions.ask_before(self, sql)
        except BaseException as error:
            # SQLAlchemy translates the error, and discards a connection that was interrupted.
            connection._handle_dbapi_exception(error, None, None, None, None)

    def dbapi_connection(self) -> Any:
        pooled = getattr(self._connection(), "_dbapi_connection", None)
        return None if pooled is None else pooled.dbapi_connection

    def status(self) -> Status:
        connection = self._connection()
        if connection is None or connection._dbapi_connection is None:
            return Status.IDLE
        if self.autocommit:
            # Only a BEGIN in the application's own SQL opens a transaction now.
            if self.transaction is None or self.dialect == MYSQL:
                return Status.OPEN if self.transaction else Status.IDLE
            return layers.driver_status(_driver(connection))
        if self.ending:
            return Status.OPEN if self.transaction else Status.IDLE
        if not connection.in_transaction():
            return Status.IDLE
        if self.failed or layers.driver_status(_driver(connection)) is Status.ABORTED:
            return Status.ABORTED
        return Status.OPEN


def link_of(connection: Any) -> CoreLink:
    try:
        return connection._racekit_link  # type: ignore[no-any-return]
    except AttributeError:
        link = connection._racekit_link = CoreLink(connection)
        return link


def attach(patches: Patches) -> None:
    if int(sqlalchemy.__version__.split(".")[0]) < 2:
        raise ImportError(f"it is {sqlalchemy.__version__}, and racekit needs 2.0 or later")
    patches.wrap(_ConnectionRecord, "_ConnectionRecord__connect", _connect_unobserved)
    patches.wrap(_ConnectionRecord, "checkin", _disown_abandoned)
    patches.wrap(Connection, "_autobegin", _observe_autobegin)
    patches.wrap(Connection, "__enter__", _observe_enter)
    patches.wrap(Connection, "close", _disown)
    patches.wrap(RootTransaction, "__init__", _observe_begin)
    patches.wrap(Connection, "_revalidate_connection", _own_new_driver)
    for name, sql in _ENDINGS.items():
        patches.wrap(Connection, name, partial(_observe_end, sql=sql))
    patches.wrap(RootTransaction, "_do_commit", _run_callbacks)
    patches.wrap(RootTransaction, "_do_rollback", _run_callbacks)
    patches.wrap(NestedTransaction, "_do_commit", _run_callbacks)
    listen(patches, Engine, "before_cursor_execute", _before)
    listen(patches, Engine, "after_cursor_execute", _after)
    patches.wrap(Connection, "_handle_dbapi_exception", _observe_error)


def listen(patches: Patches, target: type, name: str, listener: Function, **how: bool) -> None:
    event.listen(target, name, listener, **how)
    patches.on_undo(lambda: event.remove(target, name, listener))


def run_outside_block(subject: Any, ready: Ready) -> None:
    """Until a `begin()` block has been left, its connection or session refuses all work.

    Even reading an attribute that the commit expired would raise.
    """
    # With no subject, the garbage collector is at work, which is no place for a callback.
    if ready and subject is not None:
        block, subject._trans_context_manager = subject._trans_context_manager, None
        try:
            run_all(ready)
        finally:
            subject._trans_context_manager = block


def _driver(connection: Any) -> Any:
    pooled = connection._dbapi_connection
    return pooled.driver_connection if pooled is not None and pooled.is_valid else None


def _autocommits(connection: Any) -> bool:
    if connection._is_autocommit_isolation():
        return True
    if asks_mysql := getattr(_driver(connection), "get_autocommit", None):
        return bool(asks_mysql())
    # Python's sqlite3 says True here too when an application sends its own BEGIN.
    driver_does = getattr(_driver(connection), "autocommit", None) is True
    return driver_does and connection.dialect.name != "sqlite"


def _connect_unobserved(original: Function) -> Function:
    def connect(record: Any) -> Any:
        token = layers.connecting.set(True)
        try:
            return original(record)
        finally:
            layers.connecting.reset(token)

    return connect


def _disown_abandoned(original: Function) -> Function:
    """The garbage collector returns a connection to the pool that nobody closed."""

    def checkin(record: Any, *args: Any, **kwargs: Any) -> Any:
        driver = record.driver_connection
        if owner := layers.owner_of(driver):
            layers.disown(driver, owner)
        return original(record, *args, **kwargs)

    return checkin


def _own_new_driver(original: Function) -> Function:
    def reconnect(connection: Any) -> Any:
        result = original(connection)
        link_of(connection).own_driver()
        return result

    return reconnect


def entered(connection: Any) -> None:
    if not (link := link_of(connection)).autocommit:
        link.expect_transaction()


def _observe_enter(original: Function) -> Function:
    def enter(connection: Any) -> Any:
        entered(connection)
        return original(connection)

    return enter


def _disown(original: Function) -> Function:
    def close(connection: Any) -> Any:
        driver, link = _driver(connection), vars(connection).get("_racekit_link")
        try:
            return original(connection)
        finally:
            if link:
                link.closing()
                layers.disown(driver, link)
                link.run_callbacks()

    return close


def _observe_autobegin(original: Function) -> Function:
    def autobegin(connection: Any) -> Any:
        link = link_of(connection)
        link.next_origin = IMPLICIT
        try:
            return original(connection)
        finally:
            link.next_origin = EXPLICIT

    return autobegin


def _observe_begin(original: Function) -> Function:
    def begin(root: Any, connection: Any) -> Any:
        link = link_of(connection)
        link.open_transaction()
        link.autocommit = _autocommits(connection)
        link.failed = link.subordinate = link.joined = False
        if link.autocommit or layers.connecting.get():
            link.autocommit = True
            return original(root, connection)
        return link.report("BEGIN", original, root, connection)

    return begin


def _observe_end(original: Function, sql: str) -> Function:
    def end(connection: Any, *args: Any) -> Any:
        link = link_of(connection)
        if link.transaction is None:
            return original(connection, *args)

        def send() -> Any:
            link.ending = True
            return original(connection, *args)

        try:
            link.ask_before(connection, sql)
            return link.report(sql, send)
        finally:
            # SQLAlchemy gives the transaction up, whatever the error.
            link.end(Outcome.ROLLED_BACK)
            link.ending = False

    return end


def _run_callbacks(original: Function) -> Function:
    def end(root: Any) -> Any:
        try:
            return original(root)
        finally:
            link = link_of(root.connection)
            link.run_callbacks()
            if link.session and link.session.ready and sys.exception():
                # After a failed commit, the session waits for a rollback that may never come.
                link.session.run_callbacks()

    return end


def _before(connection: Any, cursor: Any, sql: str, params: Any, *_: Any) -> None:
    link = link_of(connection)
    if link.sending:
        # Batched inserts announce each batch, and some dialects end only the last.
        _finish(link, -1)
    if link.running or layers.connecting.get():
        return
    if link.session and link.session.transaction:
        context.claim(link.session.transaction)
    link.ask_before(connection, sql)
    link.sending = link.before(sql, params, cursor)


def _after(connection: Any, cursor: Any, *_: Any) -> None:
    link = link_of(connection)
    if statement := link.sending:
        verbs = [command.verb for command in statement.commands]
        link.failed &= Verb.ROLLBACK_TO not in verbs
        writes = Verb.WRITE in verbs
        _finish(link, layers.rows_changed(cursor, connection.dialect.name) if writes else -1)
        if link.dialect == MYSQL and verbs == [Verb.OTHER]:
            was_on, link.autocommit = link.autocommit, _autocommits(connection)
            # `SET autocommit = 1` commits.
            if link.autocommit and not was_on:
                link.end(Outcome.COMMITTED)


def _observe_error(original: Function) -> Function:
    def handle(connection: Any, error: BaseException, *args: Any, **kwargs: Any) -> Any:
        link = link_of(connection)
        if connection.dialect.driver == "asyncpg":
            link.failed |= _is_from_server(error)
        if link.sending:
            link.sending.error = error
            _finish(link, -1)
        return original(connection, error, *args, **kwargs)

    return handle


def _is_from_server(error: BaseException) -> bool:
    """asyncpg's own errors, which the dialect may have wrapped, have no severity."""
    return any(getattr(each, "severity", None) for each in (error, error.__cause__))


def _finish(link: CoreLink, rows: int) -> None:
    statement, link.sending = link.sending, None
    if statement:
        link.after(statement, rows)
