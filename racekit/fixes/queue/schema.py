"""Installs the job table, and checks that it is the version that this code knows."""

from __future__ import annotations

from importlib.resources import files
from typing import TYPE_CHECKING, Any

from racekit.errors import RacekitError

if TYPE_CHECKING:
    from psycopg import Connection

VERSION = 1
_ABSENT = "the job table is not in this database, or not on its search path."
_INSTALL = "Run: racekit queue install"
NOT_INSTALLED = dict.fromkeys(("42883", "42P01"), f"{_ABSENT} {_INSTALL}")
"""What the SQLSTATEs for an undefined function and an undefined table mean."""


def schema_sql(installed: int = 0) -> str:
    """The SQL that takes a database from version `installed` to the current one."""
    folder = files("racekit.fixes.queue")
    steps = range(installed + 1, VERSION + 1)
    return "\n".join(folder.joinpath(f"version_{n}.sql").read_text("utf-8") for n in steps)


def install(connection: Connection[Any]) -> bool:
    """Create or upgrade the tables in the current schema. Returns whether anything changed."""
    with connection.transaction():
        connection.execute("SELECT pg_advisory_xact_lock(hashtextextended('racekit schema', 0))")
        if sql := schema_sql(_installed_version(connection)):
            connection.execute(sql.encode())
    return bool(sql)


def require(connection: Connection[Any]) -> None:
    if (version := _installed_version(connection)) < VERSION:
        state = f"the job table is at version {version}." if version else _ABSENT
        raise RacekitError(f"{state} {_INSTALL}")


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
