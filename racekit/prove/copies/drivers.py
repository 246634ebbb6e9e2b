"""Sends each new connection to a copy, inside the driver and so beneath every framework."""

from __future__ import annotations

import inspect
import os
import sqlite3
import sys
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, NoReturn
from urllib.parse import parse_qs, unquote, urlsplit

from racekit.probes.imports import ImportWatcher
from racekit.probes.patches import Function, Patches, replace_everywhere
from racekit.prove import job_sandbox
from racekit.prove.copies.mysql_drivers import MysqlRedirection
from racekit.prove.copies.postgres import Route
from racekit.prove.copies.store import Copies
from racekit.prove.databases import (
    CannotProve,
    Database,
    as_options,
    asyncpg_database,
    behind_the_scenes,
    own_work,
)

_URI_POSITION = 6


class Redirection:
    """Sends new connections to the copies. `refuse` records each obstacle, and raises it."""

    def __init__(self, copies: Copies, refuse: Callable[[str], NoReturn]) -> None:
        self._copies, self._refuse = copies, refuse

    def attach(self, patches: Patches) -> None:
        replace_everywhere(patches, sqlite3.connect, self._for_sqlite(sqlite3.connect))
        # A job may be the first to import its driver.
        watcher = ImportWatcher()
        patches.on_undo(watcher.stop)
        watcher.when_imported("psycopg", partial(self._attach_to_psycopg, patches))
        watcher.when_imported("psycopg2", partial(self._attach_to_psycopg2, patches))
        watcher.when_imported("asyncpg", partial(self._attach_to_asyncpg, patches))
        mysql = MysqlRedirection(self._copies, self._refuse)
        for module in ("pymysql.connections", "MySQLdb.connections"):
            watcher.when_imported(module, partial(mysql.attach, patches, module))

    def _attach_to_psycopg(self, patches: Patches) -> None:
        psycopg = sys.modules["psycopg"]
        for cls, wrap in (
            (psycopg.Connection, self._for_psycopg),
            (psycopg.AsyncConnection, self._for_async_psycopg),
        ):
            original = cls._get_connection_params.__func__
            patches.set(cls, "_get_connection_params", classmethod(wrap(original)))

    def _attach_to_psycopg2(self, patches: Patches) -> None:
        psycopg2 = sys.modules["psycopg2"]
        patches.wrap(psycopg2, "_connect", partial(self._for_psycopg2, psycopg2.extensions))

    def _attach_to_asyncpg(self, patches: Patches) -> None:
        patches.wrap(sys.modules["asyncpg.connect_utils"], "_connect_addr", self._for_asyncpg)

    def _route(self, database: Database) -> Route | None:
        try:
            return None if own_work.get() else self._copies.route(database)
        except CannotProve as obstacle:
            self._refuse(str(obstacle))
            raise

    def _redirected(self, params: dict[str, Any]) -> dict[str, Any]:
        if (route := self._route(Database.on_postgres(params))) is None:
            return params
        own = params.get("options") or os.environ.get("PGOPTIONS", "")
        return {**params, **route.params, "options": f"{as_options(route.settings)} {own}".strip()}

    def _for_psycopg(self, original: Function) -> Function:
        return lambda *args, **kwargs: self._redirected(original(*args, **kwargs))

    def _for_async_psycopg(self, original: Function) -> Function:
        async def params(*args: Any, **kwargs: Any) -> dict[str, Any]:
            return self._redirected(await original(*args, **kwargs))

        return params

    def _for_psycopg2(self, extensions: Any, original: Function) -> Function:
        def connect(dsn: str, *args: Any, **kwargs: Any) -> Any:
            params = self._redirected(extensions.parse_dsn(dsn))
            return original(extensions.make_dsn(**params), *args, **kwargs)

        return connect

    def _for_asyncpg(self, original: Function) -> Function:
        async def connect(*, addr: Any, params: Any, **kwargs: Any) -> Any:
            if callable(params.password):
                given = params.password()
                params = params._replace(
                    password=await given if inspect.isawaitable(given) else given
                )
            if route := self._route(asyncpg_database(addr, params)):
                to, settings = route.params, {**route.settings, **(params.server_settings or {})}
                params = params._replace(database=to["dbname"], server_settings=settings)
                if "host" in to:
                    addr = f"{to['host']}/.s.PGSQL.{to['port']}"
                    job_sandbox.permit(addr)
                    params = params._replace(password=to["password"], ssl=None)
            return await original(addr=addr, params=params, **kwargs)

        return connect

    def _for_sqlite(self, original: Function) -> Function:
        @wraps(original)
        def connect(database: Any, *args: Any, **kwargs: Any) -> Any:
            # coverage.py saves its data in SQLite, at any moment of a test.
            if own_work.get() or sys._getframe(1).f_globals["__name__"].startswith("coverage."):
                with behind_the_scenes():
                    return original(database, *args, **kwargs)
            is_uri = args[_URI_POSITION] if len(args) > _URI_POSITION else kwargs.get("uri")
            path, options = _file_named(os.fsdecode(database), is_uri=bool(is_uri))
            if path:
                try:
                    copy = self._copies.file_for(path)
                except CannotProve as obstacle:
                    self._refuse(str(obstacle))
                    raise
                database = copy if options is None else f"{copy.as_uri()}?{options}"
            connection = original(database, *args, **kwargs)
            connection.set_authorizer(self._authorize)
            return connection

        return connect

    def _authorize(self, action: int, name: str | None, *_: object) -> int:
        # SQLite opens an attached file by itself. It gives no name for one that is a parameter.
        if action == sqlite3.SQLITE_ATTACH and (name is None or _file_named(name, is_uri=True)[0]):
            # The exception makes SQLite deny the statement.
            self._refuse("it attaches a second SQLite file. Give that a connection of its own")
        return sqlite3.SQLITE_OK


def _file_named(name: str, *, is_uri: bool) -> tuple[str | None, str | None]:
    """The path, unless the database is in memory, and the query if the name is a URI."""
    options = None
    if is_uri and name.startswith("file:"):
        parts = urlsplit(name)
        name, options = unquote(parts.path), parts.query
        if parse_qs(options).get("mode") == ["memory"]:
            return None, options
    return (None if name in ("", ":memory:") else name), options
