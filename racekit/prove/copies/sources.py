"""What racekit needs to know of a PostgreSQL database before it copies it. It only reads."""

from __future__ import annotations

import time
from typing import NamedTuple

from racekit.postgres import names
from racekit.postgres.binaries import OLDEST_VERSION
from racekit.prove.databases import CannotProve, Database, SideConnection

LARGEST_GB = 1
_PAUSES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.1, 0.2, 0)

_IDENTITY = """
    SELECT extract(epoch FROM pg_postmaster_start_time())::text, oid::bigint
    FROM pg_database WHERE datname = current_database()
"""
# No copy inherits what ALTER DATABASE has set, and another server has no ALTER ROLE either.
_SETTINGS = """
    SELECT name, current_setting(name, true)
    FROM (SELECT split_part(unnest(setconfig), '=', 1) FROM pg_db_role_setting
          WHERE setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
            AND setrole IN (0, (SELECT oid FROM pg_roles WHERE rolname = session_user))
          UNION SELECT 'TimeZone') AS chosen (name)
    WHERE NOT EXISTS (SELECT FROM pg_settings s WHERE s.name = chosen.name AND context <> 'user')
      AND (name IN (SELECT name FROM pg_settings) OR name = 'role' OR strpos(name, '.') > 0)
"""
_FACTS = """
    SELECT current_setting('server_version_num')::int / 10000, pg_is_in_recovery(),
           EXISTS (TABLE pg_foreign_table)
               OR EXISTS (SELECT FROM pg_extension WHERE extname = 'dblink'),
           current_schema()::text, pg_database_size(oid), pg_get_userbyid(datdba)::text,
           (SELECT rolcreatedb OR rolsuper FROM pg_roles WHERE rolname = current_user),
           format('ENCODING %L', pg_encoding_to_char(encoding)),
           format('LC_COLLATE %L LC_CTYPE %L', datcollate, datctype)
    FROM pg_database WHERE datname = current_database()
"""
_ROLES = """
    SELECT format('CREATE ROLE %I LOGIN', rolname)
           || CASE WHEN rolsuper THEN ' SUPERUSER' ELSE '' END
           || CASE WHEN rolbypassrls THEN ' BYPASSRLS' ELSE '' END
           || CASE WHEN rolinherit THEN '' ELSE ' NOINHERIT' END
    FROM pg_roles WHERE NOT starts_with(rolname, 'pg_')
    UNION ALL
    SELECT format('GRANT %s TO %s', roleid::regrole, member::regrole) FROM pg_auth_members
"""
# Autovacuum has no user, and makes way by itself.
_OTHER_SESSIONS = """
    SELECT pid FROM pg_stat_activity
    WHERE datname = current_database() AND usesysid IS NOT NULL AND pid <> pg_backend_pid()
      AND application_name !~ '^racekit_[0-9a-f]{12}$'
"""


class Identity(NamedTuple):
    """The same for one database, whichever address, driver or role reaches it."""

    server: str
    oid: int


class SourceDatabase(NamedTuple):
    database: Database
    version: int
    owner: str
    may_create: bool
    can_be_template: bool
    """CREATE DATABASE can copy only a database that nobody else is connected to."""
    scratch_schema: str | None
    """racekit's own schema in a database of the user's, which is then all there is to copy."""
    encoding: str
    locale: str
    roles: list[str]
    """The statements that make its server's roles on another server, without passwords."""


def identify(connection: SideConnection) -> Identity:
    return Identity(*connection.ask(_IDENTITY)[0])


def settings_of(connection: SideConnection) -> dict[str, str]:
    return {name: value for name, value in connection.ask(_SETTINGS) if value is not None}


def examine(connection: SideConnection) -> SourceDatabase:
    """Describe the database, or refuse it if a copy would mislead or would not be private."""
    (facts,) = connection.ask(_FACTS)
    version, is_replica, reaches_out, schema, size, owner, may_create, encoding, locale = facts
    name = connection.database.name
    scratch = schema if schema and names.run_that_made(schema) else None
    if version < OLDEST_VERSION:
        raise CannotProve(f"{name} is on PostgreSQL {version}. Use {OLDEST_VERSION} or later")
    if is_replica:
        raise CannotProve(
            f"{name} is a replica, and a copy would not follow. Read from the primary"
        )
    if reaches_out and not scratch:
        raise CannotProve(
            f"{name} has foreign tables or dblink, through which even a copy could change real "
            "rows. Use a test database without them"
        )
    if size > LARGEST_GB * 2**30 and not scratch:
        raise CannotProve(f"{name} has over {LARGEST_GB} GB to copy. Use a smaller test database")
    can_be_template = may_create and not scratch and not _stays_in_use(connection)
    roles = [statement for (statement,) in connection.ask(_ROLES)]
    return SourceDatabase(
        connection.database,
        version,
        owner,
        may_create,
        can_be_template,
        scratch,
        encoding,
        locale,
        roles,
    )


def _stays_in_use(connection: SideConnection) -> bool:
    """Whether other sessions are still connected after a short wait for closed ones to end.

    The wait is a list of pauses and not a deadline, since a test may have frozen the clock.
    """
    for pause in _PAUSES:
        if not connection.ask(_OTHER_SESSIONS):
            return False
        time.sleep(pause)
    return True
