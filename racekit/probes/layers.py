"""Keeps stacked probes, such as Django's over psycopg's, from reporting one operation twice.

The upper layer owns the driver's connection. The driver's probe then reports only the statements
that bypass that layer, and reports them on the owner's link.
"""

from __future__ import annotations

from contextlib import suppress
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary

from racekit.probes.links import Link, Status

connecting: ContextVar[bool] = ContextVar("racekit_connecting", default=False)
"""Set while an upper layer opens a connection, which a driver's probe must leave as it is."""

_owners: WeakKeyDictionary[Any, Link] = WeakKeyDictionary()
_LIBPQ_STATUSES = {1: Status.BUSY, 2: Status.OPEN, 3: Status.ABORTED}


def own(driver_connection: object, link: Link) -> None:
    # One that takes no weak reference is a plain C object, which no probe is watching.
    with suppress(TypeError):
        _owners[driver_connection] = link


def disown(driver_connection: object, link: Link) -> None:
    with suppress(TypeError):
        if _owners.get(driver_connection) is link:
            del _owners[driver_connection]


def owner_of(driver_connection: object) -> Link | None:
    return _owners.get(driver_connection) if _owners else None


def is_owned(driver_connection: object) -> bool:
    return connecting.get() or owner_of(driver_connection) is not None


def is_silent(driver_connection: object) -> bool:
    """Whether the statement now being sent is one that the upper layer has reported."""
    owner = owner_of(driver_connection)
    return owner.running > 0 if owner else connecting.get()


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
        return _LIBPQ_STATUSES.get(number, Status.IDLE)
    try:
        return Status.OPEN if connection.in_transaction is True else Status.IDLE
    except Exception:
        return Status.IDLE
