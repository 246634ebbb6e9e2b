"""Finds the open transactions behind a connection, or those of the running code."""

from __future__ import annotations

import sys
from importlib import import_module
from typing import Any

from racekit.errors import RacekitError
from racekit.probes import context, layers, registry
from racekit.probes.links import Link, Status
from racekit.probes.transactions import UNSEEN, Transaction


class UnknownTransactionError(RacekitError):
    """racekit cannot tell which transactions the caller has open."""


# The module and class of each kind of connection, and its probe's module.
_KINDS = (
    ("sqlalchemy.orm", "Session", "sqlalchemy_orm"),
    ("sqlalchemy.engine", "Connection", "sqlalchemy_core"),
    ("django.db.backends.base.base", "BaseDatabaseWrapper", "django"),
    ("psycopg", "BaseConnection", "psycopg"),
    ("psycopg2.extensions", "connection", "psycopg2"),
    ("asyncpg", "Connection", "asyncpg"),
    ("sqlite3", "Connection", "sqlite3"),
    ("aiosqlite", "Connection", "aiosqlite"),
)

_installed = False
_older_than_install: list[Transaction] = []


def install() -> None:
    """Start tracking transactions, so that `after_commit` needs no `using`. Call at start-up."""
    global _installed
    if _installed:
        return
    for probe in (*registry.DATABASES, *registry.THREAD_HOPS):
        probe.keep()
    for link in _existing_links():
        if link.transaction is None and link.status() is not Status.IDLE:
            link.transaction = Transaction(link, UNSEEN)
            _older_than_install.append(link.transaction)
    _installed = True


def unwrap(using: Any) -> Any:
    """The object that holds the transaction, from an alias, a proxy or an async shell."""
    if isinstance(using, str) and "django.db" in sys.modules:
        return sys.modules["django.db"].connections[using]
    module = type(using).__module__
    if module == "django.utils.connection":
        return unwrap(using._alias)
    if module.startswith(("sqlalchemy.", "flask_sqlalchemy.", "sqlmodel.")) or _is_async(using):
        if hasattr(using, "session_factory"):
            return unwrap(using())
        return getattr(using, "sync_session", None) or getattr(using, "sync_connection", using)
    return using


def link_of(using: object) -> Link:
    connection = unwrap(using)
    for module, name, probe_name in _KINDS:
        if isinstance(connection, getattr(sys.modules.get(module), name, ())):
            family = probe_name.partition("_")[0].removeprefix("aio")
            probes = [probe for probe in registry.DATABASES if family in probe.module]
            for probe in probes:
                probe.keep()
            _require_observable(probes)
            probe_module = import_module(f"racekit.probes.databases.{probe_name}")
            link: Link | None = layers.owner_of(connection) or probe_module.link_of(connection)
            if link is None:
                raise UnknownTransactionError(
                    f"racekit cannot see the commits of this {probe_name} connection, which is "
                    "older than racekit.install(). Call that at start-up, before connecting."
                )
            return link
    raise TypeError(
        "using= needs a connection, a SQLAlchemy session or a Django alias, "
        f"not {type(using).__name__}"
    )


def transactions_on(using: object) -> list[Transaction]:
    link = link_of(using)
    if link.open_transaction() is None and link.status() is Status.BUSY:
        raise UnknownTransactionError(
            "racekit cannot tell whether a transaction is open while a statement is running on "
            "the connection. Wait for the statement, or call racekit.install() at start-up."
        )
    links = (link, *link.enclosing())
    return [transaction for each in links if (transaction := each.open_transaction())]


def transactions_of_this_context() -> list[Transaction]:
    if not _installed:
        raise UnknownTransactionError(
            "racekit cannot know which transactions are open. Pass using=connection, or "
            "call racekit.install() at start-up."
        )
    _require_observable(registry.DATABASES)
    transactions = context.open_transactions()
    _older_than_install[:] = [
        older
        for older in _older_than_install
        if older not in transactions and older.link.open_transaction() is older
    ]
    if _older_than_install:
        raise UnknownTransactionError(
            "racekit cannot know whose transaction was already open when racekit.install() "
            "ran. Pass using=connection, or call racekit.install() earlier."
        )
    return [transaction for transaction in transactions if not transaction.link.subordinate]


def ignore_transaction(using: object) -> None:
    """For a test's fixture: what is open on this connection now only wraps the test."""
    if (transaction := link_of(using).open_transaction()) is None:
        raise RacekitError("ignore_transaction found no open transaction: begin one first.")
    for level in transaction.level.chain():
        level.origin = level.origin._replace(test_case=True)


def _is_async(using: object) -> bool:
    return hasattr(using, "sync_session") or hasattr(using, "sync_connection")


def _existing_links() -> list[Link]:
    """Those of every live connection, found by asking the garbage collector."""
    import gc

    classes = [cls for m, name, _ in _KINDS if (cls := getattr(sys.modules.get(m), name, None))]
    for cls in classes:
        classes.extend(cls.__subclasses__())
    found = [item for item in gc.get_referrers(*classes) if type(item) in classes]
    links = []
    # Upper layers first, so that they own their drivers' connections.
    for module, name, probe_name in _KINDS:
        if any(p.module == f"databases.{probe_name}" and p.attached for p in registry.DATABASES):
            probe_module = import_module(f"racekit.probes.databases.{probe_name}")
            kind = getattr(sys.modules[module], name)
            links += [
                probe_module.link_of(x)
                for x in found
                if isinstance(x, kind) and not layers.owner_of(x)
            ]
    return [link for link in links if link]


def _require_observable(probes: Any) -> None:
    for probe in probes:
        if probe.problem:
            raise UnknownTransactionError(f"racekit cannot track transactions: {probe.problem}")
