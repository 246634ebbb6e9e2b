"""Keeps stacked probes, such as Django's over psycopg's, from reporting one operation twice.

The upper layer owns the driver's connection. The driver's probe then reports only the statements
that bypass that layer, and reports them on the owner's link.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any
from weakref import ref

from racekit.probes.links import IDLE, OPEN, Link, Status
from racekit.probes.transactions import Outcome

connecting: ContextVar[bool] = ContextVar("racekit_connecting", default=False)
"""Set while an upper layer opens a connection, whose first statements are not the application's."""

# By id, which is several times as quick as a weak dictionary, and asked for every statement.
_owners: dict[int, Link] = {}
_references: dict[int, ref[Any]] = {}
_unobserved: dict[int, object] = {}
_LIBPQ_STATUSES = {1: Status.BUSY, 2: Status.OPEN, 3: Status.ABORTED}


def own(driver_connection: object, link: Link) -> None:
    key = id(driver_connection)

    def forget(_: object) -> None:
        _owners.pop(key, None)
        _references.pop(key, None)

    try:
        if key not in _references and key not in _unobserved:
            _references[key] = ref(driver_connection, forget)
    except TypeError:
        # One that takes no weak reference is a plain C object, which no probe is watching.
        return
    _owners[key] = link
    # A pool's own statements may have begun a transaction, whose end the driver will not report.
    if (bare := getattr(driver_connection, "_racekit_link", None)) and bare.transaction:
        bare.end(Outcome.UNKNOWN)


def note_unobserved(driver_connection: object) -> None:
    """A plain C connection that is older than its probe, which can see nothing of it."""
    _unobserved[id(driver_connection)] = driver_connection


def unobserved_connections() -> list[Any]:
    """Those that no upper layer is reporting on now."""
    for key in tuple(_unobserved):
        # sqlite3's connections take no weak reference. The two left are this dictionary's and
        # the argument's, so the application has let go of it.
        if sys.getrefcount(_unobserved.get(key)) <= 2:
            _unobserved.pop(key, None)
            _owners.pop(key, None)
    return [each for key, each in tuple(_unobserved.items()) if key not in _owners]


def forget_unobserved() -> None:
    while _unobserved:
        _owners.pop(_unobserved.popitem()[0], None)


def disown(driver_connection: object, link: Link) -> None:
    if owner_of(driver_connection) is link:
        del _owners[id(driver_connection)]


def owner_of(driver_connection: object) -> Link | None:
    return _owners.get(id(driver_connection))


def is_owned(driver_connection: object) -> bool:
    return id(driver_connection) in _owners or connecting.get()


def reporter(driver_connection: object, link_of: Callable[[Any], Link | None]) -> Link | None:
    """The link for the statement that a driver is about to send.

    None if the upper layer has already reported it, or is only setting the connection up.
    """
    if owner := _owners.get(id(driver_connection)):
        return None if owner.running else owner
    return None if connecting.get() else link_of(driver_connection)


def rows_changed(cursor: Any, vendor: str) -> int:
    # SQLite counts the rows of a RETURNING clause only as they are fetched.
    if vendor == "sqlite" and cursor.description is not None:
        return -1
    rows = cursor.rowcount
    return rows if isinstance(rows, int) else -1


def driver_status(connection: Any) -> Status:
    """What a DB-API connection says of itself. IDLE for a driver that does not say."""
    source = getattr(connection, "pgconn", None) or getattr(connection, "info", None)
    if (number := getattr(source, "transaction_status", None)) is not None:
        return _LIBPQ_STATUSES.get(number, IDLE)
    try:
        if protocol := getattr(connection, "_protocol", None):
            # asyncpg's. While it cancels a statement, its word is out of date.
            if protocol._is_cancelling():
                return Status.BUSY
            return Status.OPEN if protocol.is_in_transaction() else Status.IDLE
        return OPEN if connection.in_transaction is True else IDLE
    except Exception:
        return Status.IDLE
