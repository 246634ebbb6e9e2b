"""Installs the job table, and checks that it is the version that this code knows."""

from __future__ import annotations

import time
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from racekit.errors import RacekitError

if TYPE_CHECKING:
    from psycopg import Connection

VERSION = 2
_UPGRADE_TRIES, _UPGRADE_WAIT_SECONDS = 30, 1.0
_ABSENT = "the job table is not in this database, or not on its search path."
_INSTALL = "Run: racekit queue install"
NOT_INSTALLED = dict.fromkeys(("42883", "42P01"), f"{_ABSENT} {_INSTALL}")
"""What the SQLSTATEs for an undefined function and an undefined table mean."""
# An upgrade belongs in the table's schema, which need not be the first on the search path.
_GO_TO_TABLE = """
    SELECT set_config('racekit.search_path', current_setting('search_path'), true);
    SELECT set_config('search_path', relnamespace::regnamespace::text, true)
    FROM pg_class WHERE oid = 'racekit_jobs'::regclass;
"""
_COME_BACK = "SELECT set_config('search_path', current_setting('racekit.search_path'), true)"


def schema_sql(installed: int = 0) -> str:
    """The SQL that takes a database from version `installed` to the current one."""
    if not 0 <= installed <= VERSION:
        raise RacekitError(f"the job table's versions go from 1 to {VERSION}, not to {installed}.")
    folder = files(__package__)
    steps = range(installed + 1, VERSION + 1)
    return "\n".join(folder.joinpath(f"version_{n}.sql").read_text("utf-8") for n in steps)


def install(connection: Connection[Any]) -> bool:
    """Create or upgrade the tables in the current schema. Returns whether anything changed."""
    from psycopg.errors import LockNotAvailable

    for _ in range(_UPGRADE_TRIES):
        try:
            return _install(connection)
        except LockNotAvailable:
            # The enqueues that queued up behind the upgrade get their turn.
            time.sleep(_UPGRADE_WAIT_SECONDS)
    raise RacekitError(
        "the job table was not upgraded: a long transaction has written to it and is still open. "
        "Run this again when that has ended. pg_stat_activity lists the open transactions."
    )


def _install(connection: Connection[Any]) -> bool:
    from psycopg.pq import TransactionStatus

    is_own_transaction = connection.pgconn.transaction_status == TransactionStatus.IDLE
    with connection.transaction():
        if is_own_transaction:
            # Under a stricter level, it would not see what committed while it waited for a lock.
            connection.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
        connection.execute("SELECT pg_advisory_xact_lock(hashtextextended('racekit schema', 0))")
        installed = _installed_version(connection)
        if installed and is_own_transaction:
            # Every enqueue waits behind the upgrade, so that must not wait for long itself.
            connection.execute(f"SET LOCAL lock_timeout = '{_UPGRADE_WAIT_SECONDS}s'".encode())
        if sql := schema_sql(installed):
            connection.execute((f"{_GO_TO_TABLE}{sql}{_COME_BACK}" if installed else sql).encode())
    return bool(sql)


def require(connection: Connection[Any]) -> None:
    if (version := _installed_version(connection)) < VERSION:
        outdated = f"the job table is at version {version}, and this racekit needs {VERSION}."
        raise RacekitError(f"{outdated if version else _ABSENT} {_INSTALL}")


def _installed_version(connection: Connection[Any]) -> int:
    # Not to_regclass, whose cache can be older than the lock that was just waited for.
    visible = """
        SELECT FROM pg_tables
        WHERE tablename = 'racekit_schema' AND schemaname = ANY (current_schemas(false))
    """
    if not connection.execute(visible).rowcount:
        return 0
    from psycopg.rows import scalar_row

    with connection.cursor(row_factory=scalar_row) as cursor:
        version: int = cursor.execute("SELECT version FROM racekit_schema").fetchall()[0]
    if version > VERSION:
        raise RacekitError(
            f"the job table is at version {version}, and this racekit knows up to {VERSION}. "
            "Upgrade racekit."
        )
    return version
