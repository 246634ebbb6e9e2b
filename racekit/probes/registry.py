"""Attaches each probe when its library is imported, and removes it with its last user."""

from __future__ import annotations

import importlib
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from racekit.probes.imports import ImportWatcher
from racekit.probes.patches import Patches


@dataclass(eq=False)
class Probe:
    library: str
    """The name that users know."""
    trigger: str
    """The module whose import attaches the probe."""
    module: str
    """The module under `racekit.probes` whose `function` takes the `Patches` to make."""
    function: str = "attach"
    attached: bool = False
    problem: str | None = None
    """Why this version of the library cannot be observed."""
    _users: int = 0
    _kept: bool = False
    _patches: Patches = field(default_factory=Patches)
    _watcher: ImportWatcher = field(default_factory=ImportWatcher)

    def acquire(self) -> None:
        with _lock:
            self._users += 1
            if self._users == 1:
                self._watcher.when_imported(self.trigger, self._attach)

    def keep(self) -> None:
        """Acquire until `let_go`. Further calls do nothing."""
        with _lock:
            if not self._kept:
                self._kept = True
                self.acquire()

    def let_go(self) -> None:
        with _lock:
            if self._kept:
                self._kept = False
                self.release()

    def release(self) -> None:
        with _lock:
            self._users -= 1
            if self._users == 0:
                self._watcher.stop()
                self._patches.undo()
                self.attached, self.problem = False, None

    def _attach(self) -> None:
        # A probe's imports can set off a probe whose module is still half imported.
        waiting = _thread.waiting
        waiting.append(self)
        if len(waiting) > 1:
            return
        try:
            for probe in waiting:
                probe._patch()
        finally:
            waiting.clear()

    def _patch(self) -> None:
        try:
            module = importlib.import_module(f"racekit.probes.{self.module}")
            getattr(module, self.function)(self._patches)
        except (AttributeError, ImportError) as error:
            self._patches.undo()
            self.problem = f"this version of {self.library} cannot be observed: {error}"
        else:
            self.attached = True


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.waiting: list[Probe] = []


_thread = _ThisThread()
_lock = threading.RLock()

PSYCOPG = Probe("psycopg", "psycopg", "databases.psycopg")
DATABASES = (
    PSYCOPG,
    Probe("psycopg2", "psycopg2", "databases.psycopg2"),
    Probe("asyncpg", "asyncpg", "databases.asyncpg"),
    Probe("sqlite3", "sqlite3", "databases.sqlite3"),
    Probe("aiosqlite", "aiosqlite", "databases.aiosqlite"),
    Probe("PyMySQL", "pymysql", "databases.mysql", "attach_to_pymysql"),
    Probe("mysqlclient", "MySQLdb.connections", "databases.mysql", "attach_to_mysqlclient"),
    Probe("Django", "django.db", "databases.django"),
    Probe("SQLAlchemy", "sqlalchemy", "databases.sqlalchemy_core"),
    Probe("SQLAlchemy", "sqlalchemy.orm", "databases.sqlalchemy_orm"),
    Probe("SQLAlchemy", "sqlalchemy.ext.asyncio", "databases.sqlalchemy_orm", "attach_to_async"),
)
THREAD_HOPS = (
    Probe("asyncio", "asyncio", "entries.asyncio"),
    Probe("uvloop", "uvloop", "entries.uvloop"),
    Probe("AnyIO", "anyio._backends._asyncio", "entries.anyio"),
)
LOANS = (
    Probe("threading", "threading", "entries.threads"),
    Probe(
        "concurrent.futures", "concurrent.futures.thread", "entries.threads", "attach_to_executor"
    ),
    Probe("multiprocessing", "multiprocessing.pool", "entries.threads", "attach_to_pool"),
    Probe("gevent", "gevent", "entries.threads", "attach_to_gevent"),
    Probe("gevent", "gevent.threadpool", "entries.threads", "attach_to_gevents_pool"),
    Probe("eventlet", "eventlet.greenthread", "entries.threads", "attach_to_eventlet"),
)
REQUESTS = (
    Probe("Django", "django.core.handlers.base", "entries.django"),
    Probe("Starlette", "starlette.middleware.errors", "entries.starlette"),
    Probe("Flask", "flask.app", "entries.flask"),
)
TEST_HOOKS = (Probe("Django", "django.test.testcases", "databases.django_tests"),)


@contextmanager
def probing(probes: Iterable[Probe]) -> Iterator[None]:
    acquired = tuple(probes)
    for probe in acquired:
        probe.acquire()
    # The recorder's block ends at shutdown, when modules' globals, `sys` too, may be gone.
    is_finalizing = sys.is_finalizing
    try:
        yield
    finally:
        for probe in () if is_finalizing() else reversed(acquired):
            probe.release()
