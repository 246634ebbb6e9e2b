"""Gives a job its own connections, undoes its writes, and keeps it off the network."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from typing import Any

from racekit.probes.patches import Function, Patches
from racekit.prove.confinement import jobs
from racekit.prove.databases import fetch

LOCK_WAIT_MS = 150
JOB_LOCK = 0x72616365
"""With a backend's pid, the key of an advisory lock that lasts as long as its transaction."""


_used: set[object] = set()


@cache
def note_network_use() -> None:
    """From now on, remember where the tests connect. An audit hook cannot be removed."""
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in ("socket.connect", "socket.sendto"):
        address = arguments[1]
        place = address[:2] if isinstance(address, tuple) else address
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        place = arguments[0]
    else:
        return
    job = jobs.current()
    if job is None or job.refused is None:
        _used.update((place, place[0] if isinstance(place, tuple) else place))
    elif place not in _used:
        where = ":".join(map(str, place)) if isinstance(place, tuple) else str(place)
        job.refused.append(where)
        raise ConnectionRefusedError(f"racekit refused a connection to {where}")


def permit(address: str) -> None:
    """Let jobs reach an address that no test has used, such as racekit's own server."""
    _used.add(address)


@contextmanager
def django_transactions(aliases: Collection[str]) -> Iterator[None]:
    """Run the block in Django transactions that roll back. Call it on the job's new thread."""
    if not aliases:
        yield
        return
    from django.db import connections, transaction
    from django.test import TestCase

    with ExitStack() as stack:
        stack.callback(connections.close_all)
        for alias in aliases:
            connection, wrapper = connections[alias], transaction.atomic(alias)
            wrapper._from_testcase = True
            connection.close_if_unusable_or_obsolete = lambda: None
            connection.ensure_connection()
            # SQLite's BEGIN IMMEDIATE would make a job that only reads wait for the request.
            mode, connection.transaction_mode = getattr(connection, "transaction_mode", None), None
            stack.enter_context(wrapper)
            connection.transaction_mode = mode
            stack.callback(setattr, connection, "needs_rollback", True)
            connection.cursor().execute(_short_lock_wait(connection.vendor))
            stack.enter_context(TestCase.captureOnCommitCallbacks(using=alias, execute=True))
        yield
        # Django defers foreign keys to the commit, which never comes.
        for alias in aliases:
            if not connections[alias].needs_rollback and connections[alias].vendor != "mysql":
                connections[alias].check_constraints()


class SqlAlchemyConnections:
    """While the patches last, each engine gives a job's thread a connection that never commits."""

    def __init__(self, patches: Patches, is_the_jobs_thread: Callable[[], bool]) -> None:
        self.backends: list[int] = []
        self._patches, self._is_the_jobs_thread = patches, is_the_jobs_thread
        self._pools: dict[Any, Any] = {}
        self._connections: list[Any] = []
        if engine := sys.modules.get("sqlalchemy.engine"):
            patches.wrap(engine.Engine, "raw_connection", self._own_connection)
        if orm := sys.modules.get("sqlalchemy.orm"):
            patches.wrap(orm.Session, "get_bind", self._own_bind)

    def close(self) -> None:
        while self._connections:
            with suppress(Exception):
                self._connections.pop().close()

    def _own_bind(self, original: Function) -> Function:
        def get_bind(session: Any, *args: Any, **kwargs: Any) -> Any:
            bind = original(session, *args, **kwargs)
            # A fixture may have bound the application's sessions to the test's connection.
            borrowed = getattr(getattr(bind, "_dbapi_connection", None), "dbapi_connection", None)
            theirs = borrowed is not None and borrowed not in self._connections
            return bind.engine if theirs and self._is_the_jobs_thread() else bind

        return get_bind

    def _own_connection(self, original: Function) -> Function:
        def raw_connection(engine: Any) -> Any:
            if not self._is_the_jobs_thread():
                return original(engine)
            if engine.pool not in self._pools:
                self._pools[engine.pool] = self._open(engine)
            return self._pools[engine.pool].connect()

        return raw_connection

    def _open(self, engine: Any) -> Any:
        shared, dialect = engine.pool, engine.dialect
        pool = sys.modules["sqlalchemy.pool"].StaticPool(
            shared._creator, dialect=dialect, _dispatch=shared.dispatch, reset_on_return=None
        )
        with closing(pool.connect()) as lent:
            dbapi = lent.dbapi_connection
        self._connections.append(dbapi)
        fetch(dbapi, _short_lock_wait(dialect.name))
        if dialect.name == "postgresql":
            lock = f"pg_advisory_xact_lock({JOB_LOCK}, pg_backend_pid())"
            self.backends.append(fetch(dbapi, f"SELECT pg_backend_pid(), {lock}")[0][0])
        fetch(dbapi, "SAVEPOINT racekit_job")

        def instead(sql: str) -> Callable[[Function], Function]:
            def decorate(original: Function) -> Function:
                def end(connection: Any) -> Any:
                    own = getattr(connection, "dbapi_connection", connection) is dbapi
                    return fetch(dbapi, sql) if own else original(connection)

                return end

            return decorate

        self._patches.wrap(dialect, "do_commit", instead("SAVEPOINT racekit_job"))
        self._patches.wrap(dialect, "do_rollback", instead("ROLLBACK TO SAVEPOINT racekit_job"))
        return pool


def _short_lock_wait(vendor: str) -> str:
    if vendor == "sqlite":
        return f"PRAGMA busy_timeout = {LOCK_WAIT_MS}"
    if vendor in ("mysql", "mariadb"):
        return "SET innodb_lock_wait_timeout = 1"
    return f"SET lock_timeout = {LOCK_WAIT_MS}"
