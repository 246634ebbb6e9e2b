"""Keeps stacked probes, such as Django's over psycopg's, from reporting one operation twice.

The upper layer owns the driver's connection. The driver's probe then reports only the statements
that bypass that layer, and reports them on the owner's link.
"""

from __future__ import annotations

from contextlib import suppress
from contextvars import ContextVar
from typing import Any
from weakref import ref

from racekit.probes.links import Link, Status

connecting: ContextVar[bool] = ContextVar("racekit_connecting", default=False)
"""Set while an upper layer opens a connection, which a driver's probe must leave as it is."""

# By id, which is several times as quick as a weak dictionary, and asked for every statement.
_owners: dict[int, Link] = {}
_references: dict[int, ref[Any]] = {}
_LIBPQ_STATUSES = {1: Status.BUSY, 2: Status.OPEN, 3: Status.ABORTED}


def own(driver_connection: object, link: Link) -> None:
    key = id(driver_connection)

    def forget(_: object) -> None:
        _owners.pop(key, None)
        _references.pop(key, None)

    # One that takes no weak reference is a plain C object, which no probe is watching.
    with suppress(TypeError):
        if key not in _references:
            _references[key] = ref(driver_connection, forget)
        _owners[key] = link


def disown(driver_connection: object, link: Link) -> None:
    if owner_of(driver_connection) is link:
        del _owners[id(driver_connection)]


def owner_of(driver_connection: object) -> Link | None:
    return _owners.get(id(driver_connection))


def is_owned(driver_connection: object) -> bool:
    return id(driver_connection) in _owners or connecting.get()


def is_silent(driver_connection: object) -> bool:
    """Whether the statement now being sent is one that the upper layer has reported."""
    owner = _owners.get(id(driver_connection))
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
