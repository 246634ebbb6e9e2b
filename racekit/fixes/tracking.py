"""Finds the open transactions behind a connection, or those of the running code."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from typing import Any, NamedTuple

from racekit.errors import RacekitError
from racekit.probes import context, layers, registry
from racekit.probes.links import Link, Status
from racekit.probes.transactions import UNSEEN, Transaction


class UnknownTransactionError(RacekitError):
    """racekit cannot tell which transactions the caller has open."""


class _Kind(NamedTuple):
    """A class that `using=` takes."""

    module: str
    name: str
    probe_module: str
    libraries: tuple[str, ...]
    """Those whose probes must be attached for its commits to be seen."""

    @property
    def cls(self) -> type | None:
        return getattr(sys.modules.get(self.module), self.name, None)

    @property
    def probes(self) -> list[registry.Probe]:
        return [probe for probe in registry.DATABASES if probe.library in self.libraries]

    def link_of(self, connection: object) -> Link | None:
        probe = import_module(f"racekit.probes.databases.{self.probe_module}")
        return layers.owner_of(connection) or probe.link_of(connection)


# Upper layers first, so that they own their drivers' connections.
_KINDS = (
    _Kind("sqlalchemy.orm", "Session", "sqlalchemy_orm", ("SQLAlchemy",)),
    _Kind("sqlalchemy.engine", "Connection", "sqlalchemy_core", ("SQLAlchemy",)),
    _Kind("django.db.backends.base.base", "BaseDatabaseWrapper", "django", ("Django",)),
    _Kind("psycopg", "BaseConnection", "psycopg", ("psycopg",)),
    _Kind("psycopg2.extensions", "connection", "psycopg2", ("psycopg2",)),
    _Kind("asyncpg", "Connection", "asyncpg", ("asyncpg",)),
    _Kind("sqlite3", "Connection", "sqlite3", ("sqlite3",)),
    _Kind("aiosqlite", "Connection", "aiosqlite", ("sqlite3", "aiosqlite")),
)
_PROBES = (*registry.DATABASES, *registry.THREAD_HOPS)

_installed = False
_older_than_install: list[Transaction] = []
_set_aside: ContextVar[tuple[Transaction, ...]] = ContextVar("racekit_set_aside", default=())


def install() -> None:
    """Start tracking transactions, so that `after_commit` needs no `using`. Call at start-up."""
    global _installed
    if _installed:
        return
    for probe in _PROBES:
        probe.keep()
    for link in _existing_links():
        if link.transaction is None and link.status() is not Status.IDLE:
            link.transaction = Transaction(link, UNSEEN)
            _older_than_install.append(link.transaction)
    if _older_than_install:
        # An abandoned connection that is not yet freed is nobody's.
        gc.collect()
    _installed = True


def uninstall() -> None:
    """Remove the probes that any fix has attached. Callbacks that are waiting never run."""
    global _installed
    _installed = False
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
    if module.startswith(("sqlalchemy.", "flask_sqlalchemy.", "sqlmodel.")) or _is_async(using):
        if hasattr(using, "session_factory"):
            return unwrap(using())
        return getattr(using, "sync_session", None) or getattr(using, "sync_connection", using)
    return using


def link_of(using: object) -> Link:
    connection = unwrap(using)
    kind = next((kind for kind in _KINDS if isinstance(connection, kind.cls or ())), None)
    if kind is None:
        raise TypeError(
            "using= needs a connection, a SQLAlchemy session or a Django alias, "
            f"not {type(using).__name__}"
        )
    for probe in (probes := kind.probes):
        probe.keep()
    _require_observable(probes)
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
    return [transaction for transaction in transactions if transaction not in _set_aside.get()]


@contextmanager
def outside_open_transactions() -> Iterator[None]:
    """In this block, a callback waits only for transactions that begin in the block."""
    token = _set_aside.set(tuple(context.open_transactions()))
    try:
        yield
    finally:
        _set_aside.reset(token)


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
    classes = [kind.cls for kind in _KINDS if kind.cls]
    for cls in classes:
        classes.extend(cls.__subclasses__())
    found = [item for item in gc.get_referrers(*classes) if type(item) in classes]
    links = [
        kind.link_of(connection)
        for kind in _KINDS
        if not any(probe.problem for probe in kind.probes)
        for connection in found
        if isinstance(connection, kind.cls or ())
    ]
    return [link for link in links if link]


def _require_observable(probes: Iterable[registry.Probe]) -> None:
    for probe in probes:
        if probe.problem:
            raise UnknownTransactionError(f"racekit cannot track transactions: {probe.problem}")
