"""Goes beneath Django and SQLAlchemy to their connections, and beside them to their databases."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from racekit.probes.links import Link

TAKES_LOCKS = re.compile(r"\bFOR (NO KEY |KEY )?(UPDATE|SHARE)\b|pg_\w*advisory", re.IGNORECASE)


class CannotProve(Exception):
    """This test cannot be run with real commits. The message says why, and what to change."""


@dataclass(frozen=True)
class Database:
    vendor: str
    name: str
    params: tuple[tuple[str, str], ...] = ()

    def connect(self) -> Any:
        """A DB-API connection that no probe reports on."""
        if self.vendor == "sqlite":
            return import_module("sqlite3").connect(self.name, isolation_level=None)
        driver = (
            "psycopg2" if "psycopg" not in sys.modules and "psycopg2" in sys.modules else "psycopg"
        )
        try:
            return import_module(driver).connect(**dict(self.params))
        except ImportError:
            raise CannotProve("it needs psycopg beside asyncpg: pip install psycopg") from None


def database_of(link: Link) -> Database:
    dbapi = link.dbapi_connection()
    driver = getattr(dbapi, "driver_connection", dbapi)
    if "sqlite" in type(driver).__module__:
        name = query(link, "PRAGMA database_list")[1][0][2]
        if not name:
            raise CannotProve(
                "its SQLite database is in memory, where a second connection cannot see only what "
                'is committed. Use a file: in Django, set "TEST": {"NAME": "test.db"}'
            )
        return for_tests_only(Database("sqlite", name))
    if hasattr(driver, "_addr"):
        params = _asyncpg_params(driver)
    elif hasattr(info := getattr(driver, "info", None), "backend_pid"):
        shown = getattr(info, "dsn_parameters", None) or info.get_parameters()  # type: ignore[union-attr]
        params = {**shown, "password": info.password, "dbname": info.dbname}  # type: ignore[union-attr]
    else:
        raise CannotProve("its database is neither PostgreSQL nor SQLite")
    known = tuple(sorted((key, str(value)) for key, value in params.items() if value))
    return for_tests_only(Database("postgresql", params["dbname"], known))


def _asyncpg_params(driver: Any) -> dict[str, Any]:
    address, given = driver._addr, driver._params
    host, port = address.rsplit("/.s.PGSQL.", 1) if isinstance(address, str) else address[:2]
    path = (given.server_settings or {}).get("search_path", "").replace(" ", "")
    where = {
        "host": host,
        "port": port,
        "dbname": given.database,
        "options": path and f"-csearch_path={path}",
    }
    return where | {"user": given.user, "password": given.password}


def for_tests_only(database: Database) -> Database:
    """Real commits, and putting the rows back, are not for a database that others use."""
    name, worker = database.name.lower(), os.environ.get("PYTEST_XDIST_WORKER")
    if name.startswith("racekit_"):
        return database
    # As a word of its own: "latest" and "contests" are somebody's real data.
    if not re.search(r"(?<![a-z])(py|unit)?test(s|ing|db)?(?![a-z])", name):
        raise CannotProve(
            f"racekit commits only to a database named with the word 'test', not {database.name}"
        )
    if worker and worker not in name:
        raise CannotProve("the xdist workers share one database. Run it without -n")
    return database


@contextmanager
def unobserved(link: Link) -> Iterator[None]:
    link.running += 1
    try:
        yield
    finally:
        link.running -= 1


def query(link: Link, sql: str, params: Any = None) -> tuple[list[str], list[tuple[Any, ...]]]:
    """Run SQL in the link's transaction, behind the back of the layer that owns it."""
    with unobserved(link), closing(link.dbapi_cursor()) as cursor:
        cursor.execute(sql) if params is None else cursor.execute(sql, params)
        if cursor.description is None:
            return [], []
        return [column[0] for column in cursor.description], list(map(tuple, cursor.fetchall()))
