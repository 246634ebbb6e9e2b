"""What an application's statements can touch."""

from __future__ import annotations

from typing import Any

from racekit.lab.scheduling.rows import PlainTable, Rows, plain_table
from racekit.lab.scheduling.simple_sql import parse
from racekit.lab.scheduling.steps import EVERYTHING, LOCAL, Footprint, rows_of_table
from racekit.probes.links import Link, Statement
from racekit.probes.sql import Verb
from racekit.prove.databases import TAKES_LOCKS, driver_of

# A transaction that only read still holds up DDL, which counts as committing everything.
_SOME_TABLE = 1


class AppFootprints:
    """For one trial. Jobs are told apart by their rows, on psycopg 3 at read committed."""

    def __init__(self) -> None:
        self._rows = Rows(self._table, self._mask)
        self._numbers: dict[str, int] = {}
        self._tables: dict[tuple[object, ...], PlainTable | None] = {}
        self._held: dict[Link, int] = {}
        self._pgconn: Any = None
        self._may_be_altered = False

    def of(self, statement: Statement, *, is_awaited: bool) -> Footprint:
        """`is_awaited` is for a request, and for a job that has enqueued others.

        Their commits race with every read, since a job may read through a service as well.
        """
        link, verbs = statement.link, {command.verb for command in statement.commands}
        if verbs <= {Verb.SAVEPOINT, Verb.RELEASE}:
            return LOCAL
        self._may_be_altered |= any(command.opaque for command in statement.commands)
        held = EVERYTHING if is_awaited else self._held.get(link, 0)
        if verbs in ({Verb.COMMIT}, {Verb.ROLLBACK}, {Verb.ROLLBACK_TO}):
            if Verb.ROLLBACK_TO not in verbs:
                self._held.pop(link, None)
            return Footprint(held or _SOME_TABLE, held, held if Verb.COMMIT in verbs else 0)
        touched = None if is_awaited else self._touched(statement)
        reads, locks = touched or (EVERYTHING, EVERYTHING)
        # With no transaction yet, the driver may be about to begin one.
        if link.transaction or not getattr(driver_of(link), "autocommit", False):
            self._held[link] = held | locks
        if not touched and _is_plain_read(statement):
            return Footprint(reads=EVERYTHING)
        may_commit = Verb.COMMIT in verbs or link.transaction is None
        return Footprint(reads, locks, locks if may_commit else 0)

    def _touched(self, statement: Statement) -> tuple[int, int] | None:
        driver = driver_of(statement.link)
        self._pgconn = pgconn = getattr(driver, "pgconn", None)
        if pgconn is None or pgconn.pipeline_status or self._may_be_altered:
            return None
        # At the other levels a snapshot covers every table. SHOW does not take one.
        chosen = getattr(driver.isolation_level, "name", "READ_COMMITTED")
        if parse(statement.sql) and (
            chosen != "READ_COMMITTED" or self._show(b"transaction_isolation") != b"read committed"
        ):
            return None
        return self._rows.touched(statement.sql, statement.params, statement.link)

    def _show(self, setting: bytes) -> bytes | None:
        result = self._pgconn.exec_(b"SHOW " + setting)
        return result.get_value(0, 0) if result.ntuples else None

    def _table(self, name: str) -> PlainTable | None:
        where = self._pgconn.db, self._pgconn.user, self._show(b"search_path"), name
        if where not in self._tables:
            self._tables[where] = plain_table(self._pgconn, name)
        return self._tables[where]

    def _mask(self, table: str) -> int:
        return rows_of_table(self._numbers.setdefault(table, len(self._numbers)))


def _is_plain_read(statement: Statement) -> bool:
    """Only a commit can change what such a read sees."""
    only_reads = all(command.verb is Verb.READ for command in statement.commands)
    calls = statement.commands[0].calls_function
    return only_reads and not calls and not TAKES_LOCKS.search(statement.sql)
