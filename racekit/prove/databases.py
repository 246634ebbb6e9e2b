"""Goes beneath Django and SQLAlchemy to their connections, and beside them to their databases."""

from __future__ import annotations

import os
import re
import sqlite3
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from typing import Any

from racekit.probes import layers
from racekit.probes.links import Link

TAKES_LOCKS = re.compile(r"\bFOR (NO KEY |KEY )?(UPDATE|SHARE)\b|pg_\w*advisory", re.IGNORECASE)

own_work: ContextVar[bool] = ContextVar("racekit_own_work", default=False)
"""Set while racekit itself connects, copies or starts a program."""


class CannotProve(Exception):
    """This test cannot be run with real commits. The message says why, and what to change."""


@dataclass(frozen=True)
class Database:
    vendor: str
    name: str
    """For SQLite the file's path, which is empty if the database is in memory."""
    params: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    connect: Callable[[], Any] | None = field(default=None, repr=False, compare=False)
    """For MySQL, whose drivers do not say how they connected: opens another connection."""

    @classmethod
    def on_postgres(cls, params: Mapping[str, object]) -> Database:
        known = {key: str(value) for key, value in params.items() if value is not None}
        return cls("postgresql", known.get("dbname", ""), tuple(sorted(known.items())))

    def changed(self, **params: object) -> Database:
        return self.on_postgres(dict(self.params) | params)


class SideConnection:
    """racekit's own connection to PostgreSQL, in autocommit, which no probe reports on."""

    def __init__(self, database: Database) -> None:
        driver = _libpq_driver()
        with behind_the_scenes():
            self._connection = driver.connect(**dict(database.params) | {"client_encoding": "UTF8"})
            self._connection.autocommit = True
        info = self._connection.info
        reached = {"host": info.host, "port": info.port, "user": info.user, "dbname": info.dbname}
        self.database = database.changed(**reached)
        """With what the environment and libpq's defaults filled in."""

    def ask(self, sql: str, *params: object) -> list[tuple[Any, ...]]:
        return fetch(self._connection, sql, *params)

    def close(self) -> None:
        self._connection.close()


def _libpq_driver() -> Any:
    """The one that the application has loaded, or else any that is installed."""
    for name in sorted(("psycopg", "psycopg2"), key=lambda name: not sys.modules.get(name)):
        with suppress(ImportError):
            return import_module(name)
    raise CannotProve("it needs psycopg or psycopg2 beside asyncpg: pip install 'psycopg[binary]'")


@contextmanager
def behind_the_scenes() -> Iterator[None]:
    """What racekit does in the block is not observed, sent to a copy or confined."""
    unobserved, unconfined = layers.connecting.set(True), own_work.set(True)
    try:
        yield
    finally:
        own_work.reset(unconfined)
        layers.connecting.reset(unobserved)


def fetch(dbapi: Any, sql: str, *params: object) -> list[tuple[Any, ...]]:
    """Run racekit's own SQL on a driver's connection."""
    with behind_the_scenes(), closing(dbapi.cursor()) as cursor:
        cursor.execute(sql, params) if params else cursor.execute(sql)
        return cursor.fetchall() if cursor.description else []


def driver_of(link: Link) -> Any:
    """The driver's own connection, whether or not a layer is above it."""
    if (dbapi := link.dbapi_connection()) is not None:
        return getattr(dbapi, "driver_connection", dbapi)
    reference = getattr(link, "_connection", None) or getattr(link, "connection", None)
    return reference() if callable(reference) else None


def vendor_of(driver: Any) -> str | None:
    """The driver's kind of database, or None if racekit cannot send it to a copy."""
    packages = {cls.__module__.partition(".")[0] for cls in type(driver).__mro__}
    if packages & {"sqlite3", "aiosqlite"}:
        return "sqlite"
    if packages & {"pymysql", "MySQLdb"}:
        return "mysql"
    return "postgresql" if packages & {"psycopg", "psycopg2", "asyncpg"} else None


def database_of(link: Link) -> Database:
    """The database that the link is really connected to, by the driver's word."""
    driver = driver_of(link)
    if (vendor := vendor_of(driver)) is None:
        raise CannotProve(
            "racekit can make a private copy only of SQLite, of PostgreSQL through psycopg, "
            "psycopg2 or asyncpg, and of MySQL through PyMySQL or mysqlclient. Use the "
            "real_worker fixture"
        )
    if vendor == "mysql":
        return _mysql_database(link, driver)
    if isinstance(driver, sqlite3.Connection):
        return Database(vendor, sqlite_file(driver))
    if vendor == "sqlite":
        return Database(vendor, query(link, "PRAGMA database_list")[1][0][2])
    if hasattr(driver, "_addr"):
        return asyncpg_database(driver._addr, driver._params)
    info = driver.info
    shown = getattr(info, "dsn_parameters", None) or info.get_parameters()
    params = {**shown, "password": info.password, "dbname": info.dbname}
    return Database.on_postgres({name: value for name, value in params.items() if value})


def _mysql_database(link: Link, driver: Any) -> Database:
    if lent := vars(driver).get("_racekit_lent"):
        return Database("mysql", lent.name)
    if link.library != "Django":
        return Database("mysql", "MySQL")
    wrapper = sys.modules["django.db"].connections[link.alias]
    cls: Any = type(driver)
    connect = partial(cls, **wrapper.get_connection_params())
    return Database("mysql", wrapper.settings_dict["NAME"] or "", connect=connect)


def sqlite_file(driver: sqlite3.Connection) -> str:
    # A cursor of the C class has no probe, and none of the application's row factory.
    with closing(sqlite3.Cursor(driver)) as cursor:
        return os.fsdecode(cursor.execute("PRAGMA database_list").fetchone()[2])


def asyncpg_database(address: Any, given: Any) -> Database:
    host, port = address.rsplit("/.s.PGSQL.", 1) if isinstance(address, str) else address[:2]
    settings = dict(given.server_settings or {})
    options = f"{settings.pop('options', '')} {as_options(settings)}".strip()
    where = {"host": host, "port": port, "dbname": given.database, "options": options or None}
    return Database.on_postgres(where | {"user": given.user, "password": given.password})


def as_options(settings: Mapping[str, str]) -> str:
    """The settings as libpq's `options` parameter."""
    return " ".join(
        re.sub(r"([\\\s])", r"\\\1", f"-c{name}={value}") for name, value in settings.items()
    )


def quoted(identifier: str, mark: str = '"') -> str:
    return mark + identifier.replace(mark, mark * 2) + mark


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
