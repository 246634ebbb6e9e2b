"""A real connection that the request or a worker uses, and what its transaction holds."""

from __future__ import annotations

import sys
from contextlib import AbstractContextManager
from typing import Any

import psycopg
from psycopg import Connection
from psycopg.pq import ExecStatus, TransactionStatus

from racekit.events import Site
from racekit.lab.isolation import Isolation
from racekit.lab.scenario import ScriptError
from racekit.lab.scheduling.steps import EVERYTHING, LOCAL, Footprint
from racekit.lab.setup.catalog import JOB_TABLE, Reach
from racekit.lab.setup.watched_rows import NOTICE_CODE
from racekit.probes.databases.psycopg import link_of
from racekit.probes.links import Statement
from racekit.probes.sql import Verb

# A transaction that only read still holds up DDL until it ends. DDL counts as committing every
# table, so the end of such a transaction conflicts with DDL if it reads this made-up one.
_SOME_TABLE = 1 << 62


class ActorSession:
    def __init__(self, name: str, connection: Connection[Any], isolation: Isolation) -> None:
        self.name, self.connection, self.link = name, connection, link_of(connection)
        self.backend = connection.info.backend_pid
        self.notices: list[str] = []
        self.opened_at: Site | None = None
        self.locks = 0
        self.altered = False
        """Whether the session has state that its next user must not inherit."""
        self._isolation = isolation
        self._defaults = self._settings()
        connection.add_notice_handler(self._on_notice)
        connection.pipeline = self._pipeline  # type: ignore[method-assign, assignment]

    @property
    def reusable(self) -> bool:
        idle = (
            not self.connection.closed
            and self.connection.pgconn.transaction_status == TransactionStatus.IDLE
        )
        return idle and not self.altered and self._settings() == self._defaults

    @property
    def can_query(self) -> bool:
        pgconn = self.connection.pgconn
        return not pgconn.pipeline_status and pgconn.transaction_status in (
            TransactionStatus.IDLE,
            TransactionStatus.INTRANS,
        )

    def footprint(self, statement: Statement, reach: Reach) -> Footprint:
        if reach.sets_isolation:
            self._isolation, self.altered = Isolation.SERIALIZABLE, True
        self.altered |= reach.alters_session
        verb = statement.commands[0].verb if len(statement.commands) == 1 else Verb.OTHER
        if verb in (Verb.BEGIN, Verb.SAVEPOINT, Verb.RELEASE):
            return LOCAL
        if verb in (Verb.COMMIT, Verb.ROLLBACK, Verb.ROLLBACK_TO):
            commits = self.locks if verb is Verb.COMMIT else 0
            return Footprint(self.locks or _SOME_TABLE, self.locks, commits)
        if reach.checks_constraints:
            return Footprint(locks=self.locks & ~JOB_TABLE)
        verbs = {command.verb for command in statement.commands}
        isolation = self._isolation
        if self.connection.isolation_level is not None:
            isolation = Isolation.SERIALIZABLE
        # A snapshot covers every table, and under SERIALIZABLE even reads decide who must abort.
        reads = reach.reads if isolation is Isolation.READ_COMMITTED else EVERYTHING
        locks = EVERYTHING if isolation is Isolation.SERIALIZABLE else reach.locks
        commits_at_once = self.connection.autocommit and self.link.transaction is None
        commits_at_once &= Verb.BEGIN not in verbs
        if not commits_at_once:
            self.locks |= locks
        if Verb.COMMIT in verbs:
            return Footprint(reads, self.locks | locks, self.locks | locks)
        return Footprint(reads, locks, locks if commits_at_once or reach.opaque else 0)

    def control(self, sql: str) -> None:
        """Slip in a transaction command while psycopg, mid-operation, holds the connection."""
        statement = self.link.before(sql)
        pgconn = self.connection.pgconn
        # executemany has entered pipeline mode by now, though it has sent nothing.
        if pipelined := pgconn.pipeline_status:
            pgconn.exit_pipeline_mode()
        result = pgconn.exec_(sql.encode())
        if pipelined:
            pgconn.enter_pipeline_mode()
        if result.status != ExecStatus.COMMAND_OK:
            statement.error = psycopg.errors.error_from_result(result)
        self.link.after(statement)

    def _pipeline(self) -> AbstractContextManager[psycopg.Pipeline]:
        # In psycopg 3.2, executemany opens one this way, and is still a single step.
        if sys._getframe(1).f_globals.get("__package__") != "psycopg":
            raise ScriptError("the lab cannot steer a pipeline: send the statements one by one.")
        return Connection.pipeline(self.connection)

    def _settings(self) -> tuple[object, ...]:
        c = self.connection
        return (c.autocommit, c.isolation_level, c.read_only, c.row_factory, c.cursor_factory)

    def _on_notice(self, notice: psycopg.errors.Diagnostic) -> None:
        if notice.sqlstate == NOTICE_CODE:
            self.notices.append(notice.message_primary or "")
