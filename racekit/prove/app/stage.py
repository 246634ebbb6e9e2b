"""The private copies of an application's databases, new for each schedule."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from racekit.lab.scheduling.scheduler import BLOCKERS
from racekit.lab.scheduling.steps import Footprint
from racekit.probes.bound_methods import rebind_early_methods
from racekit.probes.links import Link, Statement
from racekit.probes.patches import Function, Patches
from racekit.prove.app.footprints import AppFootprints
from racekit.prove.app.player import playing
from racekit.prove.copies.privacy import Privacy, in_private, open_copies
from racekit.prove.databases import (
    CannotProve,
    Database,
    SideConnection,
    database_of,
    driver_of,
)


class Stage:
    def __init__(self, privacy: Privacy) -> None:
        self.privacy = privacy
        self.eager_jobs: set[str] = set()
        """Those that the tests' settings would run inside the enqueue call."""
        self._monitors: dict[Database, SideConnection] = {}
        self._homes: dict[int, SideConnection] = {}
        self._outbox = list(_outbox())
        self._footprints = AppFootprints()

    def join(self, link: Link) -> int:
        """Call this before the link's first statement. Returns its server process."""
        if link.dbapi_connection() is None:
            raise CannotProve(f"it uses {link.library} directly, and not Django or SQLAlchemy")
        database = database_of(link)
        if database.vendor != "postgresql":
            raise CannotProve("it needs PostgreSQL, which says who waits for a lock")
        self.privacy.require_copy(link)
        if database not in self._monitors:
            self._monitors[database] = SideConnection(database)
        driver = driver_of(link)
        backend: int = (
            driver.info.backend_pid if hasattr(driver, "info") else driver.get_server_pid()
        )
        self._homes[backend] = self._monitors[database]
        return backend

    def reset(self) -> None:
        self.clear()
        self.privacy.renew()
        self._footprints = AppFootprints()

    def clear(self) -> None:
        while self._monitors:
            self._monitors.popitem()[1].close()
        _outbox()[:] = self._outbox

    def footprint(self, statement: Statement) -> Footprint:
        player = playing.get()
        is_awaited = player is None or player.is_request or bool(player.children)
        return self._footprints.of(statement, is_awaited=is_awaited)

    def blockers(self, backend: int) -> list[int]:
        return self._ask(backend, BLOCKERS)

    def end_backend(self, backend: int) -> None:
        alive = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid = {backend:d}"
        while self._ask(backend, alive):
            pass

    def _ask(self, backend: int, sql: str) -> list[int]:
        return [value for (value,) in self._homes[backend].ask(sql.format(backend=backend))]


@contextmanager
def open_stage() -> Iterator[Stage]:
    if unseen := rebind_early_methods():
        raise CannotProve(unseen[0])
    patches = Patches()
    with open_copies() as copies, in_private(copies) as privacy, ExitStack() as exits:
        exits.callback(patches.undo)
        if engine := sys.modules.get("sqlalchemy.engine"):
            patches.wrap(engine.Engine, "raw_connection", _unpooled_if_async)
        stage = Stage(privacy)
        exits.callback(stage.clear)
        yield stage


def _unpooled_if_async(original: Function) -> Function:
    def raw_connection(engine: Any) -> Any:
        if not engine.dialect.is_async:
            return original(engine)
        # Each actor has an event loop of its own, and a connection belongs to one loop.
        pool, unpooled = engine.pool, sys.modules["sqlalchemy.pool"].NullPool
        return unpooled(pool._creator, dialect=engine.dialect, _dispatch=pool.dispatch).connect()

    return raw_connection


def _outbox() -> list[object]:
    return getattr(sys.modules.get("django.core.mail"), "outbox", [])
