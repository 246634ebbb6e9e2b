"""Takes away the connections that Django and SQLAlchemy already have, and gives them back.

A framework that has no connection opens one, and that one reaches a copy. An idle connection to
PostgreSQL is closed, since it would keep CREATE DATABASE from copying. One that holds anything of
the user's, such as a setting or a temporary table, stays open and is put back afterwards.
"""

from __future__ import annotations

import gc
import json
import socket
import sqlite3
import sys
import weakref
from collections.abc import Mapping
from contextlib import closing, nullcontext, suppress
from typing import Any

from racekit.probes import layers
from racekit.probes.links import Link, Status
from racekit.probes.patches import Function, Patches
from racekit.prove.databases import (
    CannotProve,
    behind_the_scenes,
    sqlite_file,
    unobserved,
    vendor_of,
)

# A custom setting is in no catalog, but the policies of row security name those that they read.
_SESSION = r"""
    SELECT json_build_array(
        txid_current_if_assigned() IS NOT NULL,
        EXISTS (SELECT FROM pg_class WHERE relnamespace = pg_my_temp_schema())
            OR EXISTS (SELECT FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'advisory')
            OR EXISTS (SELECT FROM pg_listening_channels()),
        (SELECT json_object_agg(name, current_setting(name, true))
         FROM (SELECT name FROM pg_settings
               WHERE source = 'session' AND NOT starts_with(name, 'transaction_')
               UNION SELECT 'role' WHERE current_setting('role') <> 'none'
               UNION SELECT (regexp_matches(concat(qual, with_check),
                                            'current_setting\(''(\w+\.[\w.]+)''', 'g'))[1]
               FROM pg_policies) AS chosen
         WHERE current_setting(name, true) <> ''))::text
"""
_DRIVER_MODES = ("autocommit", "isolation_level", "read_only", "readonly")


class _Slot:
    """A place where a framework keeps one connection."""

    def __init__(self, holder: Any) -> None:
        self._holder = weakref.ref(holder)
        self.set_aside: Any = None
        self.settings: dict[str, str] = {}
        self.stays = False
        """Its connection could not be taken away, so its statements are refused."""

    @property
    def holder(self) -> Any:
        return self._holder()

    @property
    def connection(self) -> Any:
        raise NotImplementedError

    @property
    def is_movable(self) -> bool:
        raise NotImplementedError

    def put(self, connection: Any) -> None:
        raise NotImplementedError

    def reconnect(self) -> None:
        """Most slots can wait until the framework next needs a connection."""


class _DjangoSlot(_Slot):
    @property
    def connection(self) -> Any:
        return getattr(self.holder, "connection", None)

    @property
    def is_movable(self) -> bool:
        return not self.holder.in_atomic_block

    def put(self, connection: Any) -> None:
        self.holder.connection = None
        # A backend forgets here what it has told the session, as django-tenants does.
        with suppress(Exception):
            self.holder.close()
        self.holder.connection = connection


class _SqlAlchemySlot(_Slot):
    """An entry of a pool. If it is checked out, the connection is swapped beneath its user."""

    @property
    def connection(self) -> Any:
        return getattr(self.holder, "dbapi_connection", None)

    @property
    def is_movable(self) -> bool:
        if self._lent is None:
            return True
        link = layers.owner_of(driver := _driver(self.connection))
        has_savepoint = link and link.level and link.level.parent
        # An async connection can be opened only on the event loop that will use it.
        return driver is self.connection and not has_savepoint

    def put(self, connection: Any) -> None:
        self.holder.dbapi_connection = connection
        if connection is not None:
            self._hand_over(connection)

    def reconnect(self) -> None:
        if (lent := self._lent) and self.connection is None:
            old, new = lent.dbapi_connection, self.holder.get_connection()
            # The user's execution options were applied to the connection that has gone.
            for mode in _DRIVER_MODES:
                with suppress(Exception):
                    # On MySQL, `autocommit` is a method.
                    if not callable(value := getattr(old, mode)):
                        setattr(new, mode, value)
            self._hand_over(new)

    def _hand_over(self, connection: Any) -> None:
        if lent := self._lent:
            if link := layers.owner_of(lent.dbapi_connection):
                layers.own(connection, link)
            lent.dbapi_connection = connection

    @property
    def _lent(self) -> Any:
        reference = getattr(self.holder, "fairy_ref", None)
        return reference and reference()


class Slots:
    def __init__(self) -> None:
        self._kinds: dict[type, type[_Slot]] = {}
        if django := sys.modules.get("django.db.backends.base.base"):
            self._kinds[django.BaseDatabaseWrapper] = _DjangoSlot
        if pools := sys.modules.get("sqlalchemy.pool.base"):
            self._kinds[pools._ConnectionRecord] = _SqlAlchemySlot
        self._slots: weakref.WeakKeyDictionary[Any, _Slot] = weakref.WeakKeyDictionary()
        for base, kind in self._kinds.items():
            self._slots.update({holder: kind(holder) for holder in _instances_of(base)})

    def links(self) -> list[Link]:
        """The links of the connections that are in use."""
        owners = (layers.owner_of(_driver(slot.connection)) for _, slot in self._filled())
        return list(filter(None, owners))

    def follow(self, patches: Patches) -> None:
        """Learn of new slots, and give each new connection its slot's settings."""
        for base, kind in self._kinds.items():

            def following(original: Function, kind: type[_Slot] = kind) -> Function:
                def connect(holder: Any) -> None:
                    original(holder)
                    slot = self._slots.setdefault(holder, kind(holder))
                    slot.stays = False
                    for setting in slot.settings.items():
                        _ask(slot.connection, "SELECT set_config(%s, %s, false)", setting)

                return connect

            name = "connect" if kind is _DjangoSlot else "_ConnectionRecord__connect"
            patches.wrap(base, name, following)

    def refuse_unseen_connections(self) -> None:
        """psycopg2's class is written in C, so an older connection cannot be probed or stopped."""
        if extensions := sys.modules.get("psycopg2.extensions"):
            from racekit.probes.databases.psycopg2 import link_of

            known = {id(slot.connection) for _, slot in self._filled()}
            for each in _instances_of(extensions.connection):
                is_racekits = each.closed or "application_name=racekit_" in each.dsn
                if not (is_racekits or id(each) in known or link_of(each)):
                    raise CannotProve(
                        "a psycopg2 connection was opened before racekit started, and could "
                        "write to your database unseen. Close it, or run pytest with --racekit"
                    )

    def vacate(self) -> None:
        """Take away the connections to the user's databases."""
        for _, slot in self._filled():
            slot.stays = True
            # One that cannot be questioned is broken, busy or another thread's.
            with suppress(Exception):
                if slot.is_movable:
                    _vacate(slot)
        _close_django_pools()

    def empty(self) -> None:
        """Close the connections to the copies."""
        for _, slot in self._filled():
            driver = _driver(slot.connection)
            if not slot.stays and slot.is_movable and _can_reopen(slot, driver):
                _hang_up(driver)
                slot.put(None)
        _close_django_pools()

    def reconnect(self) -> None:
        for _, slot in tuple(self._slots.items()):
            try:
                slot.reconnect()
            except CannotProve:
                raise
            except Exception as error:
                raise CannotProve(f"connecting to its copy raised {error!r:.200}") from None

    def give_back(self) -> None:
        for _, slot in tuple(self._slots.items()):
            if slot.set_aside is not None:
                slot.put(slot.set_aside)
            # If the server has gone, the user's next statement says so.
            with suppress(Exception):
                slot.reconnect()

    def _filled(self) -> list[tuple[Any, _Slot]]:
        """The slots that have a connection. Each comes with its holder, to keep that alive."""
        return [pair for pair in tuple(self._slots.items()) if pair[1].connection is not None]


def _vacate(slot: _Slot) -> None:
    connection = slot.connection
    driver = _driver(connection)
    if not _can_reopen(slot, driver):
        return
    if vendor_of(driver) == "sqlite":
        if driver.in_transaction:
            return
        keep = True
    elif vendor_of(driver) == "mysql":
        link = layers.owner_of(driver)
        if link and link.transaction and link.transaction.has_written:
            return
        # It is not in the way of a copy.
        keep = True
    elif driver is connection:
        if layers.driver_status(driver) is Status.BUSY:
            return
        has_written, has_things, settings = json.loads(_ask(connection, _SESSION))
        if has_written:
            return
        slot.settings = settings or {}
        # Django sets the time zone of each connection that it opens.
        by_framework = {"TimeZone"} if isinstance(slot, _DjangoSlot) else set()
        keep = has_things or bool(slot.settings.keys() - by_framework)
    else:
        keep = False
    if keep:
        slot.set_aside = connection
    else:
        _hang_up(driver)
    slot.put(None)
    slot.stays = False


def _can_reopen(slot: _Slot, driver: Any) -> bool:
    """Whether the connection can be closed. A database in memory would be lost with it."""
    if vendor_of(driver) != "sqlite":
        return vendor_of(driver) is not None
    if not isinstance(driver, sqlite3.Connection):
        # aiosqlite cannot be asked from here. SQLAlchemy picks this pool for a database in memory.
        return type(slot.holder._ConnectionRecord__pool).__name__ != "StaticPool"
    with suppress(sqlite3.ProgrammingError):
        return bool(sqlite_file(driver))
    return False


def _driver(connection: Any) -> Any:
    return getattr(connection, "driver_connection", connection)


def _ask(connection: Any, sql: str, params: Any = None) -> Any:
    """Query one value. A connection that was outside a transaction is left outside one."""
    was_idle = layers.driver_status(connection) is Status.IDLE
    link = layers.owner_of(connection)
    with behind_the_scenes(), unobserved(link) if link else nullcontext():
        with closing(connection.cursor()) as cursor:
            cursor.execute(sql, params)
            row = cursor.fetchone()
        if was_idle:
            connection.commit()
    return next(iter(row.values() if isinstance(row, Mapping) else row))


def _hang_up(driver: Any) -> None:
    """Close a connection from any thread, and without its event loop."""
    with suppress(Exception):
        if hasattr(driver, "pgconn"):
            driver.pgconn.finish()
        elif hasattr(driver, "terminate"):
            driver._transport.get_extra_info("socket").shutdown(socket.SHUT_RDWR)
            driver.terminate()
        else:
            getattr(driver, "stop", driver.close)()


def _close_django_pools() -> None:
    backend = sys.modules.get("django.db.backends.postgresql.base")
    pools = getattr(backend and backend.DatabaseWrapper, "_connection_pools", {})
    while pools:
        pools.popitem()[1].close()


def _instances_of(base: type) -> list[Any]:
    classes = [base]
    for cls in classes:
        classes += cls.__subclasses__()
    kinds = set(map(id, classes))
    return [each for each in gc.get_objects() if id(type(each)) in kinds]
