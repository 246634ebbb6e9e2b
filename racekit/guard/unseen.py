"""Names, under "Not observed", what could hide the bug from the guard.

That is whatever leaves the process ahead of a commit and is not judged, a database driver that has
no probe, and a session that is a mock. Each line of the application is named once.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import FrameType
from typing import Any

from racekit.guard.journal import GuardJournal
from racekit.guard.watcher import GuardWatcher
from racekit.libraries import QUEUES
from racekit.probes import context, layers, registry, stacks, stream, units
from racekit.probes.enqueues.wrapping import or_blind_spot
from racekit.probes.exits import EXITS
from racekit.probes.patches import Function, Patches
from racekit.probes.publications import Publication, in_progress
from racekit.probes.registry import Probe
from racekit.probes.stacks import Call
from racekit.probes.units import Unit
from racekit.rule import judging
from racekit.rule.project import Place, Role, source_of

# For each driver with no probe: what every connection of it passes through.
_DRIVERS = {
    "pg8000.core": ("CoreConnection.__init__",),
    "aiomysql.connection": ("Connection.__init__",),
    "pymongo": ("MongoClient.__init__", "AsyncMongoClient.__init__"),
    "oracledb": ("connect", "connect_async", "create_pool", "create_pool_async"),
    "mysql.connector": ("connect",),
    "mysql.connector.aio": ("connect",),
    **dict.fromkeys(("asyncmy", "aiopg", "aioodbc"), ("connect", "create_pool")),
    **dict.fromkeys(("cx_Oracle", "mariadb", "pymssql", "pyodbc", "psycopg2cffi"), ("connect",)),
}
_UPPER_LAYERS = ("django.db.", "sqlalchemy.")
# These carry much besides jobs, such as a file on its way to S3.
_MORE_THAN_QUEUES = {"asgiref", "django", "redis", "botocore", "aiobotocore"}
_QUEUES = tuple(
    f"{name}." for name in {probe.trigger.partition(".")[0] for probe in QUEUES} - _MORE_THAN_QUEUES
)
_TELEMETRY = "logging structlog loguru sentry_sdk opentelemetry ddtrace datadog statsd newrelic"
_TOOLS = "_pytest execnet xdist coverage debugpy importlib ctypes platform uuid"
# Traffic from these is a database's, a known queue's, or no work of the application's.
_ACCOUNTED_FOR = (
    *_UPPER_LAYERS,
    *_QUEUES,
    *(f"{name}." for name in (*_DRIVERS, *_TELEMETRY.split(), *_TOOLS.split())),
    *(f"{probe.trigger}." for probe in registry.DATABASES),
    *("pg8000.", "aiomysql.", "psycopg_pool.", "django.core.cache.", "django_redis."),
)
_SESSION_METHODS = frozenset(
    {"add", "add_all", "merge", "flush", "execute", "executemany", "commit", "begin"}
)
_SESSION_CLASSES = frozenset({"Session", "AsyncSession", "scoped_session", "async_scoped_session"})
_ON_A_SESSION = re.compile(
    r"[\w.()]*?(?<![a-z])(session|db|conn|connection|cursor|cur|uow|tx)(\(\))?\.\w+\("
)


class _MockedSession:
    """A unit has worked on a session or a connection that is a mock."""

    def __init__(self, unit: Unit) -> None: ...


def _uses_a_mock(unit: Unit) -> bool:
    return unit.state_so_far(_MockedSession) is not None


def _module_of(frame: FrameType) -> str:
    return f"{frame.f_globals.get('__name__')}."


class _Unseen(stream.Listener):
    def __init__(self, watcher: GuardWatcher) -> None:
        self._watcher, self._project = watcher, watcher.project
        self._named: set[tuple[str, int]] = set()

    def on_exit(self, what: str, category: str | None) -> None:
        if in_progress() or not context.may_have_written():
            return
        with or_blind_spot("a call that leaves the process, which racekit failed to place"):
            call = self._own_call(_ACCOUNTED_FOR if category != "cache" else ())
            if call is None or self._project.role(call[0]) is not Role.APPLICATION:
                return
            place = self._project.place(call)
            if (place.file, place.line) in self._named or not self._has_uncommitted_writes():
                return
            self._named.add((place.file, place.line))
            setting = f'watch = ["{category}"]' if category else _as_an_enqueue(place)
            self._watcher.on_blind_spot(
                f"{place} {what} while a transaction has uncommitted writes. To have that judged, "
                f"set {setting}"
            )

    def _has_uncommitted_writes(self) -> bool:
        """As the rule would have it, if this were an enqueue."""
        journal = self._watcher.journal()
        # Until a fixture has ended, the wrapper that it opens looks like any transaction.
        if journal is None or journal.unit.kind == "fixture":
            return False
        call = self._watcher.observed(Publication("", ""))
        call.skipped = None
        return not call.allowances and judging.judge(call, journal, self._project) is not None

    def _own_call(self, unless_through: tuple[str, ...]) -> Call | None:
        for frame in stacks.frames():
            if self._project.owns(frame.f_code):
                return frame.f_code, frame.f_lasti
            if _module_of(frame).startswith(unless_through):
                return None
        # On a pool's thread, the project's frames are those of the task that waits for it.
        return self._project.own_call(stacks.capture())

    def attach_to_driver(self, module: str, patches: Patches) -> None:
        driver = module.removesuffix(".core").removesuffix(".connection")

        def naming_it(original: Function) -> Function:
            def connect(*args: Any, **kwargs: Any) -> Any:
                self._on_connect(driver)
                return original(*args, **kwargs)

            return connect

        for path in _DRIVERS[module]:
            cls, _, name = path.rpartition(".")
            owner = getattr(sys.modules[module], cls, None) if cls else sys.modules[module]
            if owner is not None and hasattr(owner, name):
                patches.wrap(owner, name, naming_it)

    def _on_connect(self, driver: str) -> None:
        if layers.connecting.get() or in_progress():
            return
        if call := self._own_call((*_UPPER_LAYERS, *_QUEUES)):
            self._watcher.on_blind_spot(
                f"{self._project.place(call)} connects with {driver}, whose transactions racekit "
                "cannot see, so an enqueue inside one passes. No setting covers that: racekit "
                "sees an SQL driver that is used through SQLAlchemy or Django."
            )

    def attach_to_mock(self, module: str, patches: Patches) -> None:
        def noting(original: Function) -> Function:
            def count_call(mock: Any, /, *args: Any, **kwargs: Any) -> Any:
                if mock._mock_new_name in _SESSION_METHODS:
                    self._on_mock_call(mock, sys._getframe(2))
                return original(mock, *args, **kwargs)

            return count_call

        patches.wrap(sys.modules[module].CallableMixin, "_increment_mock_call", noting)

    def _on_mock_call(self, method: Any, caller: FrameType) -> None:
        unit = units.current()
        if unit is None or _uses_a_mock(unit):
            return
        spec = getattr(method._mock_new_parent, "_spec_class", None)
        is_session = getattr(spec, "__name__", "") in _SESSION_CLASSES
        if is_session and f"{spec.__module__}.".startswith(("sqlalchemy.", "sqlmodel.")):
            unit.state(_MockedSession)
        elif self._project.role(caller.f_code) is Role.APPLICATION:
            found = _ON_A_SESSION.match(source_of((caller.f_code, caller.f_lasti)).lower())
            if found:
                unit.state(_MockedSession)

    def on_journal(self, journal: GuardJournal) -> None:
        if not (journal.enqueues and _uses_a_mock(journal.unit)):
            return
        for enqueue in journal.enqueues:
            calls = self._project.own_calls(enqueue.stack)
            if call := next(
                (c for c in calls if self._project.role(c[0]) is Role.APPLICATION), None
            ):
                self._watcher.on_blind_spot(
                    f"{self._project.place(call)} enqueues in a test whose session or connection "
                    "is a mock, which has no commit to compare with. No setting covers that: "
                    "give one test of this line a real database."
                )


def _as_an_enqueue(place: Place) -> str:
    module = place.file.removesuffix(".py").removesuffix("/__init__").removeprefix("src/")
    return (
        f'enqueue = ["{module.replace("/", ".")}.{place.function}"], or name a smaller function '
        "if the transaction begins in that one"
    )


@contextmanager
def naming(watcher: GuardWatcher) -> Iterator[None]:
    unseen = _Unseen(watcher)
    probes = [
        *EXITS,
        *(Probe(name, name, partial(unseen.attach_to_driver, name)) for name in _DRIVERS),
        *(
            Probe(name, name, partial(unseen.attach_to_mock, name))
            for name in ("unittest.mock", "mock.mock")
        ),
    ]
    watcher.journal_listeners.append(unseen.on_journal)
    try:
        with stream.listening(unseen), registry.probing(probes):
            yield
    finally:
        watcher.journal_listeners.remove(unseen.on_journal)
