"""The classes of connection that the probes know, and how to find the `Link` of each."""

from __future__ import annotations

import sys

from racekit.probes import layers, registry
from racekit.probes.links import Link


class ConnectionKind:
    """A library's class of connections or sessions, named so that nothing is imported."""

    def __init__(self, module: str, name: str, probe_module: str, *libraries: str) -> None:
        self._module, self._name, self.probe_module = module, name, probe_module
        self.find_link = registry.Lazy(f"{__package__}.databases.{probe_module}", "link_of")
        self.probes = [probe for probe in registry.DATABASES if probe.library in libraries]
        """Those that must be attached for its commits to be seen."""

    @property
    def cls(self) -> type | None:
        return getattr(sys.modules.get(self._module), self._name, None)

    def link_of(self, connection: object) -> Link | None:
        return layers.owner_of(connection) or self.find_link(connection)


# Upper layers first, so that they own their drivers' connections.
KINDS = (
    ConnectionKind("sqlalchemy.orm", "Session", "sqlalchemy_orm", "SQLAlchemy"),
    ConnectionKind("sqlalchemy.engine", "Connection", "sqlalchemy_core", "SQLAlchemy"),
    ConnectionKind("django.db.backends.base.base", "BaseDatabaseWrapper", "django", "Django"),
    ConnectionKind("psycopg", "BaseConnection", "psycopg", "psycopg"),
    ConnectionKind("psycopg2.extensions", "connection", "psycopg2", "psycopg2"),
    ConnectionKind("asyncpg", "Connection", "asyncpg", "asyncpg"),
    ConnectionKind("pymysql.connections", "Connection", "mysql", "PyMySQL"),
    ConnectionKind("MySQLdb.connections", "Connection", "mysql", "mysqlclient"),
    ConnectionKind("sqlite3", "Connection", "sqlite3", "sqlite3"),
    ConnectionKind("aiosqlite", "Connection", "aiosqlite", "sqlite3", "aiosqlite"),
)


def kind_of(connection: object) -> ConnectionKind | None:
    return next((kind for kind in KINDS if isinstance(connection, kind.cls or ())), None)
