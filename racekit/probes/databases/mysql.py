"""PyMySQL and mysqlclient, on MySQL and MariaDB.

Neither driver says reliably whether a transaction is open, so the link works that out from the
statements, their errors and the autocommit setting.
"""

from __future__ import annotations

import sys
import threading
from contextlib import suppress
from functools import partial
from inspect import unwrap
from typing import Any

from racekit.probes import failures, layers, questions
from racekit.probes.databases import factories
from racekit.probes.links import MYSQL, Link, Statement, Status
from racekit.probes.patches import Block, Function, Patches
from racekit.probes.publications import setting
from racekit.probes.sql import Verb, commands
from racekit.probes.transactions import IMPLICIT, Outcome

_SERVER_STATUS_IN_TRANS = 1


class MysqlLink(factories.DriverLink):
    def __init__(self, connection: Any, *, is_new: bool) -> None:
        super().__init__(connection, MYSQL)
        self.library = "PyMySQL" if hasattr(connection, "server_status") else "mysqlclient"
        self._found_open = not is_new and _may_be_in_transaction(connection)

    def status(self) -> Status:
        connection = self._connection()
        is_open = self.transaction or self._found_open
        return (
            Status.OPEN if is_open and connection is not None and connection.open else Status.IDLE
        )

    def before(self, sql: str, params: Any = None, cursor: Any = None) -> Statement:
        connection, parts = self._connection(), commands(sql, True)
        begins = parts and (
            parts[0].verb in (Verb.READ, Verb.WRITE, Verb.SAVEPOINT) or parts[0].functions
        )
        if begins and not self.open_transaction() and _is_manual(connection):
            self.begin(IMPLICIT)
        return super().before(sql, params, cursor)

    def failed_on(self, error: BaseException, parts: Any, *, aborted: bool = False) -> None:
        super().failed_on(error, parts, aborted=aborted)
        # mysqlclient still calls a connection open after it has lost the server.
        is_lost = error.args[:1] in ((2006,), (2013,))
        if is_lost and failures.on_mysql(error) is failures.Mysql.CUT_OFF:
            self.end(Outcome.ROLLED_BACK)

    def end(self, outcome: Outcome) -> None:
        self._found_open = False
        super().end(outcome)


class MysqlChannel(questions.Channel):
    def is_free(self) -> bool:
        # PyMySQL would throw away the rest of a result that the application is still reading.
        # mysqlclient refuses the query then, which does no harm.
        result = getattr(self.connection, "_result", None)
        is_reading = result is not None and (result.unbuffered_active or result.has_next)
        return bool(self.connection.open) and not is_reading

    async def value(self, sql: str) -> str | None:
        connection = self.connection
        try:
            unwrap(type(connection).query)(connection, sql)
            if hasattr(connection, "store_result"):
                value = connection.store_result().fetch_row()[0][0]
            else:
                value = connection._result.rows[0][0]
        except connection.Error as error:
            if failures.on_mysql(error) is failures.Mysql.CUT_OFF:
                raise questions.Disconnected from error
            raise questions.Unanswered from None
        return value.decode() if isinstance(value, bytes) else str(value)


def link_of(connection: Any, *, is_new: bool = False) -> Link:
    link = layers.owner_of(connection) or vars(connection).get("_racekit_link")
    if link is None:
        link = connection._racekit_link = MysqlLink(connection, is_new=is_new)
    return link


def attach_to_pymysql(patches: Patches) -> None:
    connection = sys.modules["pymysql.connections"].Connection
    # `ping` calls this again to reconnect.
    _attach(patches, connection, connect="connect", controls=("begin", "commit", "rollback"))


def attach_to_mysqlclient(patches: Patches) -> None:
    connection = sys.modules["MySQLdb.connections"].Connection
    # PyMySQL can be installed under this name too. mysqlclient's `begin` goes through `query`.
    if not hasattr(connection, "_force_close"):
        _attach(patches, connection, connect="__init__", controls=("commit", "rollback"))


def _attach(patches: Patches, cls: type, *, connect: str, controls: tuple[str, ...]) -> None:
    patches.around(cls, connect, _connecting)
    patches.wrap(cls, "query", _observe_query)
    for name in controls:
        patches.wrap(cls, name, partial(factories.observe_control, name.upper(), link_of))
    patches.wrap(cls, "autocommit", _observe_autocommit)
    patches.wrap(cls, "close", partial(factories.observe_close, link_of))
    patches.wrap(cls, "__enter__", _observe_enter)
    questions.channels[cls] = MysqlChannel


def _is_manual(connection: Any) -> bool:
    return bool(connection.open) and not connection.get_autocommit()


def _may_be_in_transaction(connection: Any) -> bool:
    """For a connection that is older than its probe."""
    if not connection.open:
        return False
    if hasattr(connection, "server_status"):
        return bool(connection.server_status & _SERVER_STATUS_IN_TRANS)
    answers: list[str | None] = []

    async def ask() -> None:
        with suppress(questions.Unanswered):
            answers.append(await channel.value("SELECT @@in_transaction"))

    # A connection is not to be shared, and another thread might be using this one.
    if threading.active_count() == 1:
        (channel := MysqlChannel(connection)).carry(ask())
    return answers == ["1"] if answers else _is_manual(connection)


def _connecting(connection: Any, /, *_: Any, **__: Any) -> Block:
    link_of(connection, is_new=True).end(Outcome.ROLLED_BACK)
    return setting(layers.connecting, True)


def _observe_enter(original: Function) -> Function:
    def enter(connection: Any) -> Any:
        if not layers.is_owned(connection) and _is_manual(connection):
            link_of(connection).expect_transaction()
        return original(connection)

    return enter


def _observe_query(original: Function) -> Function:
    def query(connection: Any, sql: Any, *args: Any, **kwargs: Any) -> Any:
        if layers.reporter(connection, link_of) is None:
            return original(connection, sql, *args, **kwargs)
        link, was_manual = link_of(connection), _is_manual(connection)

        def send() -> tuple[Any, int]:
            result = original(connection, sql, *args, **kwargs)
            rows = connection.affected_rows()
            # Both drivers give the largest unsigned number for a count that they do not have.
            return result, (rows if isinstance(rows, int) and rows < 2**63 else -1)

        text = sql if isinstance(sql, str) else bytes(sql).decode(errors="replace")
        result = factories.report(link, text, send)
        _follow_autocommit(link, connection, was_manual)
        return result

    return query


def _observe_autocommit(original: Function) -> Function:
    def autocommit(connection: Any, *args: Any, **kwargs: Any) -> None:
        if layers.reporter(connection, link_of) is None:
            return original(connection, *args, **kwargs)  # type: ignore[no-any-return]
        link, was_manual = link_of(connection), _is_manual(connection)
        original(connection, *args, **kwargs)
        _follow_autocommit(link, connection, was_manual)

    return autocommit


def _follow_autocommit(link: Link, connection: Any, was_manual: bool) -> None:
    """Turning autocommit on commits."""
    if was_manual and link.transaction and not _is_manual(connection):
        link.end(Outcome.COMMITTED)
        link.run_callbacks()
