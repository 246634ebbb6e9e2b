"""The probes, and the classes of connection that they know.

Each probe is attached when its library is imported, and removed with its last user.
"""

from __future__ import annotations

import importlib
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from racekit.probes import layers
from racekit.probes.imports import ImportWatcher
from racekit.probes.links import Link
from racekit.probes.patches import Function, Patches


class Lazy:
    """A function of racekit's whose module imports a library, and so loads at the first call."""

    def __init__(self, module: str, name: str = "attach") -> None:
        self._module, self._name = module, name
        self._function: Function | None = None

    def load(self) -> Function:
        """A wrong name raises LookupError, so that it cannot pass for a library's odd version."""
        try:
            module = importlib.import_module(self._module)
        except ModuleNotFoundError as error:
            if f"{self._module}.".startswith(f"{error.name}."):
                raise LookupError(f"there is no module {self._module}") from error
            raise
        if not hasattr(module, self._name):
            raise LookupError(f"{self._module} has no {self._name}")
        function: Function = getattr(module, self._name)
        return function

    def __call__(self, *args: Any) -> Any:
        if self._function is None:
            self._function = self.load()
        return self._function(*args)


class Probe:
    """The patches that observe one module of a library.

    `library` is the name that users know, and `attach` makes the patches once the module `trigger`
    has been imported. With `rebinds`, methods that were bound before then can be redirected.
    """

    def __init__(
        self,
        library: str,
        trigger: str,
        attach: Callable[[Patches], None],
        *,
        rebinds: bool = False,
    ) -> None:
        self.library, self.trigger, self.attach = library, trigger, attach
        self.attached = False
        self.problem: str | None = None
        """Why this version of the library cannot be observed."""
        self._users, self._kept = 0, False
        self._patches, self._watcher = Patches(rebinds=rebinds), ImportWatcher()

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
        # One probe's imports can trigger another, whose module may still be half imported.
        # So the second waits until the first is done.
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
            self.attach(self._patches)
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


def _database(library: str, trigger: str, module: str, function: str = "attach") -> Probe:
    return Probe(library, trigger, Lazy(f"{__package__}.databases.{module}", function))


def _entry(library: str, trigger: str, function: str) -> Probe:
    return Probe(library, trigger, Lazy(f"{__package__}.entries", function), rebinds=True)


PSYCOPG = _database("psycopg", "psycopg", "psycopg")
DATABASES = (
    PSYCOPG,
    _database("psycopg2", "psycopg2", "psycopg2"),
    _database("asyncpg", "asyncpg", "asyncpg"),
    _database("sqlite3", "sqlite3", "sqlite3"),
    _database("aiosqlite", "aiosqlite", "aiosqlite"),
    _database("PyMySQL", "pymysql", "mysql", "attach_to_pymysql"),
    _database("mysqlclient", "MySQLdb.connections", "mysql", "attach_to_mysqlclient"),
    _database("Django", "django.db", "django"),
    _database("SQLAlchemy", "sqlalchemy", "sqlalchemy_core"),
    _database("SQLAlchemy", "sqlalchemy.orm", "sqlalchemy_orm"),
    _database("SQLAlchemy", "sqlalchemy.ext.asyncio", "sqlalchemy_orm", "attach_to_async"),
)
THREAD_HOPS = (
    _entry("asyncio", "asyncio", "attach_to_asyncio"),
    _entry("uvloop", "uvloop", "attach_to_uvloop"),
    _entry("AnyIO", "anyio._backends._asyncio", "attach_to_anyio"),
)
LOANS = (
    _entry("threading", "threading", "attach_to_threading"),
    _entry("concurrent.futures", "concurrent.futures.thread", "attach_to_executor"),
    _entry("multiprocessing", "multiprocessing.pool", "attach_to_pool"),
    _entry("gevent", "gevent", "attach_to_gevent"),
    _entry("gevent", "gevent.threadpool", "attach_to_gevents_pool"),
    _entry("eventlet", "eventlet.greenthread", "attach_to_eventlet"),
)
REQUESTS = (
    _entry("Django", "django.core.handlers.base", "attach_to_django"),
    _entry("Starlette", "starlette.middleware.errors", "attach_to_starlette"),
    _entry("Flask", "flask.app", "attach_to_flask"),
)
TEST_HOOKS = (_database("Django", "django.test.testcases", "django_tests"),)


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
        if not is_finalizing():
            for probe in reversed(acquired):
                probe.release()


class ConnectionKind:
    """A library's class of connections or sessions, named so that nothing is imported."""

    def __init__(self, module: str, name: str, probe_module: str, *libraries: str) -> None:
        self._module, self._name, self.probe_module = module, name, probe_module
        self.find_link = Lazy(f"{__package__}.databases.{probe_module}", "link_of")
        self.probes = [probe for probe in DATABASES if probe.library in libraries]
        """Those that must be attached for its commits to be seen."""

    @property
    def cls(self) -> type | None:
        return getattr(sys.modules.get(self._module), self._name, None)

    def link_of(self, connection: object) -> Link | None:
        return layers.owner_of(connection) or self.find_link(connection)


# Upper layers first, so that they own their drivers' connections.
KINDS = (
    ConnectionKind("sqlalchemy.orm", "Session", "sqlalchemy_orm", "SQLAlchemy"),
    ConnectionKind("sqlalchemy.engine", "Connection", "sqlalchemy_core", "SQLAlchemy"),
    ConnectionKind("django.db.backends.base.base", "BaseDatabaseWrapper", "django", "Django"),
    ConnectionKind("psycopg", "BaseConnection", "psycopg", "psycopg"),
    ConnectionKind("psycopg2.extensions", "connection", "psycopg2", "psycopg2"),
    ConnectionKind("asyncpg", "Connection", "asyncpg", "asyncpg"),
    ConnectionKind("pymysql.connections", "Connection", "mysql", "PyMySQL"),
    ConnectionKind("MySQLdb.connections", "Connection", "mysql", "mysqlclient"),
    ConnectionKind("sqlite3", "Connection", "sqlite3", "sqlite3"),
    ConnectionKind("aiosqlite", "Connection", "aiosqlite", "sqlite3", "aiosqlite"),
)


def kind_of(connection: object) -> ConnectionKind | None:
    return next((kind for kind in KINDS if isinstance(connection, kind.cls or ())), None)
