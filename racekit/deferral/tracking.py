"""Finds the open transactions behind a connection, or those of the running code."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Iterable
from typing import Any

from racekit.deferral import holding
from racekit.errors import RacekitError
from racekit.libraries import JOB_QUEUES
from racekit.probes import layers, registry
from racekit.probes.links import Link, Status
from racekit.probes.registry import KINDS, kind_of
from racekit.probes.transactions import UNSEEN, Transaction


class UnknownTransactionError(RacekitError):
    """racekit cannot tell which transactions the caller has open."""


# The ends of requests and jobs matter, since a transaction that only read holds no call past them.
_PROBES = (
    *registry.DATABASES,
    *registry.THREAD_HOPS,
    *registry.LOANS,
    *registry.REQUESTS,
    *JOB_QUEUES,
)
_DRIVERS_WITH_NO_PROBE = {
    *("aiomysql", "aiopg", "asyncmy", "cx_Oracle", "mariadb", "mysql.connector", "oracledb"),
    *("pg8000", "pymssql", "pyodbc"),
}

_installed = _probes_kept = False
_mentioned_drivers: set[str] = set()
_older_than_install: list[Transaction] = []


def install() -> None:
    """Start tracking transactions, so that `after_commit` needs no `using`. Call at start-up."""
    global _installed
    if _installed:
        return
    keep_probes()
    for link in _existing_links():
        if link.transaction is None and link.status() is not Status.IDLE:
            link.transaction = Transaction(link, UNSEEN)
            _older_than_install.append(link.transaction)
    if _older_than_install:
        # An abandoned connection that is not yet freed is nobody's.
        gc.collect()
    _installed = True


def keep_probes() -> None:
    global _probes_kept
    if not _probes_kept:
        for probe in _PROBES:
            probe.keep()
        _probes_kept = True


def uninstall() -> None:
    """Remove the probes that any fix has attached. Callbacks that are waiting never run."""
    global _installed, _probes_kept
    _installed = _probes_kept = False
    holding.forget_all()
    layers.forget_unobserved()
    _older_than_install.clear()
    for probe in reversed(_PROBES):
        probe.let_go()


def unwrap(using: Any) -> Any:
    """The object that holds the transaction, from an alias, a proxy or an async shell."""
    if isinstance(using, str) and "django.db" in sys.modules:
        return sys.modules["django.db"].connections[using]
    module = type(using).__module__
    if module == "django.utils.connection":
        return unwrap(using._alias)
    if module.startswith("sqlalchemy.pool."):
        return using.driver_connection
    if module.startswith(("sqlalchemy.", "flask_sqlalchemy.", "sqlmodel.")) or _is_async(using):
        if hasattr(using, "session_factory"):
            return unwrap(using())
        return getattr(using, "sync_session", None) or getattr(using, "sync_connection", using)
    return using


def link_of(using: object) -> Link:
    connection = unwrap(using)
    kind = kind_of(connection)
    if kind is None:
        raise TypeError(
            "using= needs a connection, a SQLAlchemy session or a Django alias, "
            f"not {type(using).__name__}"
        )
    keep_probes()
    _require_observable(kind.probes)
    if (link := kind.link_of(connection)) is None:
        raise UnknownTransactionError(
            f"racekit cannot see the commits of this {kind.probe_module} connection, which is "
            "older than racekit.install(). Call that at start-up, before connecting."
        )
    return link


def transactions_on(using: object) -> list[Transaction]:
    link = link_of(using)
    if link.subordinate and link.session:
        link = link.session
    if link.open_transaction() is None and link.status() is Status.BUSY:
        raise UnknownTransactionError(
            "racekit cannot tell whether a transaction is open while a statement is running on "
            "the connection. Wait for the statement, or call racekit.install() at start-up."
        )
    links = (link, *link.links_below())
    return [found for each in links if (found := each.open_transaction() or each.upcoming)]


def require_all_seen() -> None:
    """Raise if the running code may be in a transaction that the probes know nothing of."""
    if not _installed:
        raise UnknownTransactionError(
            "racekit cannot know which transactions are open. Pass using=connection, or "
            "call racekit.install() at start-up."
        )
    _require_observable(registry.DATABASES)
    if _older_than_install:
        _older_than_install[:] = [
            older
            for older in _older_than_install
            if older.process is None and older.link.open_transaction() is older
        ]
    if _older_than_install:
        raise UnknownTransactionError(
            "racekit cannot know whose transaction was already open when racekit.install() "
            "ran. Pass using=connection, or call racekit.install() earlier."
        )
    for connection in layers.unobserved_connections():
        if _may_be_callers(connection) and layers.driver_status(connection) is not Status.IDLE:
            raise UnknownTransactionError(
                f"racekit cannot see the end of a transaction on a {_driver_name(connection)} "
                "connection that is older than racekit.install(). Call that before connecting, "
                "or pass using= another connection."
            )
    _mention_drivers_with_no_probe()


def _may_be_callers(connection: Any) -> bool:
    """sqlite3 refuses a cursor to any thread but the one that a connection is for."""
    try:
        connection.cursor().close()
    except Exception:
        return False
    return True


def _driver_name(connection: object) -> str:
    return type(connection).__mro__[-2].__module__.partition(".")[0]


def _mention_drivers_with_no_probe() -> None:
    for driver in _DRIVERS_WITH_NO_PROBE - _mentioned_drivers:
        if driver in sys.modules:
            _mentioned_drivers.add(driver)
            holding.warn(
                f"racekit sees {driver} only through SQLAlchemy or Django. Nothing waits for a "
                "transaction on one of its bare connections."
            )


def ignore_transaction(using: object) -> None:
    """For a test's fixture: what is open on this connection now only wraps the test."""
    if (transaction := link_of(using).open_transaction()) is None:
        raise RacekitError("ignore_transaction found no open transaction: begin one first.")
    for level in transaction.level.chain():
        level.origin = level.origin._replace(test_case=True)


def _is_async(using: object) -> bool:
    return hasattr(using, "sync_session") or hasattr(using, "sync_connection")


def _existing_links() -> list[Link]:
    """The links of all live connections, found by asking the garbage collector."""
    kinds = [k for k in KINDS if k.cls and not any(probe.problem for probe in k.probes)]
    classes = [kind.cls for kind in kinds if kind.cls]
    for cls in classes:
        classes.extend(cls.__subclasses__())
    wanted = set(map(id, classes))
    found = [item for item in gc.get_objects() if id(type(item)) in wanted] if wanted else []
    by_kind = [(kind, each) for kind in kinds for each in found if isinstance(each, kind.cls or ())]
    # These drivers' older connections cannot be patched. Note them first, so that Django or
    # SQLAlchemy can still claim them below.
    for kind, connection in by_kind:
        if kind.probe_module in ("psycopg2", "sqlite3") and not kind.link_of(connection):
            layers.note_unobserved(connection)
    return [link for kind, connection in by_kind if (link := kind.link_of(connection))]


def _require_observable(probes: Iterable[registry.Probe]) -> None:
    for probe in probes:
        if probe.problem:
            raise UnknownTransactionError(f"racekit cannot track transactions: {probe.problem}")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_older_than_install.clear)
