"""psycopg2, through connection and cursor factories."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

import psycopg2
import psycopg2.extensions

from racekit.probes import layers, questions, stream
from racekit.probes.databases import factories
from racekit.probes.links import Link, Status
from racekit.probes.patches import Function, Patches

_NAMED_AS_PSYCOPG2 = {"__module__": "psycopg2.extensions"}
_Connection = type("connection", (psycopg2.extensions.connection,), _NAMED_AS_PSYCOPG2)
_Cursor = type("cursor", (psycopg2.extensions.cursor,), _NAMED_AS_PSYCOPG2)

_CONTROLS = {
    "commit": "COMMIT",
    "rollback": "ROLLBACK",
    "tpc_begin": "BEGIN",
    "tpc_prepare": "PREPARE TRANSACTION",
    "tpc_commit": "COMMIT PREPARED",
    "tpc_rollback": "ROLLBACK PREPARED",
}
# Each takes the method's arguments, and gives the statement and its parameters.
_QUERIES: dict[str, Any] = {
    "execute": lambda query, vars=None: (query, vars),
    "executemany": lambda query, vars_list: (query, vars_list),
    "callproc": lambda name, params=None: (f"SELECT * FROM {name}()", params),
    "copy_expert": lambda sql, *_, **__: (sql, None),
    "copy_from": lambda file, table, *_, **__: (f'COPY "{table}" FROM STDIN', None),
    "copy_to": lambda file, table, *_, **__: (f'COPY "{table}" TO STDOUT', None),
}


class Psycopg2Link(factories.DriverLink):
    library = "psycopg2"

    def status(self) -> Status:
        return layers.driver_status(self._connection())


class Psycopg2Channel(questions.Channel):
    def is_free(self) -> bool:
        return layers.driver_status(self.connection) is Status.OPEN

    async def value(self, sql: str) -> str | None:
        try:
            return _value(self.connection, sql)
        except psycopg2.Error as error:
            if self.connection.closed:
                raise questions.Disconnected from error
            raise questions.Unanswered from None

    def elsewhere(self) -> questions.Elsewhere:
        info = self.connection.info
        settings = info.dsn_parameters | {"password": info.password}
        if "," in settings.get("host", ""):
            settings |= {"host": info.host, "port": info.port, "hostaddr": None}
        settings["connect_timeout"] = questions.PATIENCE

        def query(sql: str) -> str | None:
            with closing(psycopg2.connect(**settings)) as other:
                return _value(other, sql)

        return query


def _value(connection: Any, sql: str) -> str | None:
    with psycopg2.extensions.cursor(connection) as cursor:
        cursor.execute(sql)
        value = cursor.fetchone()[0] if cursor.description else None
    # An application can have text come back as bytes.
    return value.decode() if isinstance(value, bytes) else value


def link_of(connection: Any) -> Link | None:
    if not isinstance(connection, _Connection):
        return None
    attributes = vars(connection)
    if (link := layers.owner_of(connection) or attributes.get("_racekit_link")) is None:
        link = attributes["_racekit_link"] = Psycopg2Link(connection)
    return link


def attach(patches: Patches) -> None:
    # Below connect(), so that `from psycopg2 import connect` is covered whenever it ran.
    patches.wrap(psycopg2, "_connect", _inject_connection_factory)
    patches.wrap(_Connection, "cursor", _inject_cursor_factory)
    for name, sql in _CONTROLS.items():
        patches.wrap(_Connection, name, partial(factories.observe_control, sql, link_of))
    for name in ("close", "reset", "set_isolation_level"):
        patches.wrap(_Connection, name, partial(factories.observe_close, link_of))
    for name, describe in _QUERIES.items():
        patches.wrap(_Cursor, name, partial(_observe_query, describe))
    factories.observe_block(patches, _Connection, link_of)
    questions.channels[psycopg2.extensions.connection] = Psycopg2Channel
    factories.report_older_connections(_Connection)


def _inject_connection_factory(original: Function) -> Function:
    def connect(dsn: Any, connection_factory: Any = None, **options: Any) -> Any:
        factory = connection_factory
        if options.get("async") or options.get("async_"):
            stream.blind_spot("psycopg2's asynchronous connections are not observed")
        else:
            factory = factories.observed_factory(factory or _Connection, _Connection)
        return original(dsn, connection_factory=factory, **options)

    return connect


def _inject_cursor_factory(original: Function) -> Function:
    def cursor(
        connection: Any, name: Any = None, cursor_factory: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        factory = cursor_factory or connection.cursor_factory or _Cursor
        factory = factories.observed_factory(factory, _Cursor)
        return original(connection, name, factory, *args, **kwargs)

    return cursor


def _observe_query(describe: Callable[..., tuple[Any, Any]], original: Function) -> Function:
    def observed(cursor: Any, *args: Any, **kwargs: Any) -> Any:
        if (link := layers.reporter(cursor.connection, link_of)) is None:
            return original(cursor, *args, **kwargs)
        try:
            query, params = describe(*args, **kwargs)
            sql = _text(query, cursor)
        except Exception:
            # psycopg2 is about to raise its own error for these arguments.
            sql, params = "", None
        return factories.report(
            link, sql, lambda: (original(cursor, *args, **kwargs), cursor.rowcount), params, cursor
        )

    return observed


def _text(query: Any, cursor: Any) -> str:
    if isinstance(query, bytes):
        return query.decode(errors="replace")
    return query if isinstance(query, str) else query.as_string(cursor)
