"""One scenario set up on a server, with the connections and threads that its schedules share."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import chain
from typing import Any

import psycopg
from psycopg import Connection
from psycopg.pq import ExecStatus
from psycopg.sql import SQL, Identifier

from racekit.errors import RacekitError
from racekit.lab.isolation import Isolation
from racekit.lab.scenario import ScriptError, failure
from racekit.lab.scheduling.problems import NotApplicable
from racekit.lab.scheduling.scheduler import BLOCKERS, Threads
from racekit.lab.scripts import Script
from racekit.lab.setup import loading, statements, tables
from racekit.lab.setup.brokers import MemoryBroker
from racekit.lab.setup.catalog import Catalog, Fence, Reach
from racekit.lab.setup.sessions import ActorSession
from racekit.lab.setup.watched_rows import MUTE, Watches
from racekit.lab.strategies.base import Strategy
from racekit.postgres import dsn
from racekit.postgres.server import Scratch, Server
from racekit.probes import registry

MAX_WORKERS = 32
# A role's own time limits would end a paused actor's transaction or its wait for a lock.
_SETTINGS = (
    "-csynchronous_commit=off -cjit=off "
    "-cstatement_timeout=0 -clock_timeout=0 -cidle_in_transaction_session_timeout=0"
)

# After Ctrl-C, psycopg would warn of each rollback that the stopping server cuts short.
logging.getLogger("psycopg").addHandler(logging.NullHandler())
_PATIENCE = 30
# The lab commits asynchronously, and only flushed WAL is sent.
_FLUSH = """
    SELECT set_config('synchronous_commit', 'local', true),
           pg_logical_emit_message(true, 'racekit', '')
"""


class Replica:
    """A streaming replica whose replay is paused, except while it is told to catch up."""

    def __init__(self, primary: Connection[Any], standby: Connection[Any]) -> None:
        self._primary, self._standby = primary, standby

    def catch_up(self) -> None:
        self._primary.execute(_FLUSH)
        ((target,),) = self._primary.execute("SELECT pg_current_wal_flush_lsn()::text")
        self._standby.execute("SELECT pg_wal_replay_resume()")
        deadline = time.monotonic() + _PATIENCE
        arrived = "SELECT pg_wal_replay_pause() WHERE pg_last_wal_replay_lsn() >= %s::pg_lsn"
        while not self._standby.execute(arrived, [target]).rowcount:
            if time.monotonic() > deadline:
                raise RacekitError(f"the replica has not caught up in {_PATIENCE} s. Run again.")


class Environment:
    def __init__(
        self,
        script: Script,
        server: Server,
        scratch: Scratch,
        isolation: Isolation,
        broker: MemoryBroker,
        exits: ExitStack,
    ) -> None:
        self.script, self.scratch, self.isolation = script, scratch, isolation
        self.broker, self._server, self._exits = broker, server, exits
        self._installed: set[object] = set()
        self._clearings: dict[str, bytes] = {}
        """By a strategy's name, the SQL that empties its tables."""
        self._last_clearing = b""
        self.threads = Threads()
        exits.callback(self.threads.close)
        self.observer = self._connect(autocommit=True)
        """Sees only what is committed."""
        exits.callback(self.observer.close)
        # A notice calls back into Python, and a Ctrl-C that lands in that callback is dropped.
        self.observer.execute(MUTE)
        self._monitor = self._connect(autocommit=True)
        exits.callback(self._monitor.close)
        self._sessions: dict[str, ActorSession] = {}
        self._busy: set[str] = set()
        self._lending = threading.Lock()
        exits.callback(self._close_sessions)
        self._schema_altered = False
        self._setup = statements.read(script)
        self._fence = Fence.around(self.observer, scratch.schema) if scratch.shared else None
        if self._fence:
            for statement in chain(*self._setup):
                self._fence.check(statement.sql)
        self._build()

    def reach(self, sql: str) -> Reach:
        if self._fence:
            self._fence.check(sql)
        reach = self.catalog.reach(sql)
        self._schema_altered |= reach.alters_schema
        return reach

    @cached_property
    def replica(self) -> Replica:
        if (standby := self._server.standby()) is None:
            raise NotApplicable("replica-lag needs a throwaway cluster, so not --dsn or Docker")
        # Its own database for this connection, since the scratch one may not be there yet.
        control = self._exits.enter_context(dsn.connect(standby, autocommit=True))
        return Replica(self.observer, control)

    def reset(self, strategy: Strategy) -> None:
        for session in list(self._sessions.values()):
            if session.name in self._busy:
                # A stuck thread may still use the connection, so only the server's end is closed.
                self._retire(session)
        if self._schema_altered:
            self._close_sessions()
            self._build()
        else:
            self.tables.catch_up()
            self._ask(self.observer, self._last_clearing + tables.RESET)
        self.broker.clear()
        if strategy.name not in self._clearings:
            self._install(strategy)
        self._last_clearing = self._clearings[strategy.name]

    def borrow(self, kind: str) -> ActorSession:
        """Lend a request its own session, and a job the first free one, so that none waits."""
        with self._lending:
            numbered = (f"{kind} {n}" for n in range(1, MAX_WORKERS + 1))
            names = [kind] if kind.startswith("request") else numbered
            name = next((name for name in names if name not in self._busy), None)
            if name is None:
                raise ScriptError(f"more than {MAX_WORKERS} jobs ran at once. Enqueue fewer.")
            if name not in self._sessions:
                self._sessions[name] = ActorSession(name, self._connect_actor(kind), self.isolation)
            self._busy.add(name)
            return self._sessions[name]

    def give_back(self, session: ActorSession) -> None:
        if not session.reusable:
            self._retire(session)
            session.connection.close()
        elif self._sessions.get(session.name) is session:
            self._busy.discard(session.name)

    def sever(self, session: ActorSession) -> None:
        """Close the socket under its user's feet, as the death of a process does."""
        session.connection.pgconn.finish()
        self._retire(session)
        session.link.open_transaction()

    def has_rows(self, table: str) -> bool:
        query = SQL("SELECT 1 FROM {} LIMIT 1").format(Identifier(table))
        return bool(self._ask(self.observer, query.as_bytes(self.observer)))

    def blockers(self, backend: int) -> list[int]:
        query = BLOCKERS.format(backend=backend).encode()
        return [int(pid) for pid in self._ask(self._monitor, query)]

    def cancel(self, backend: int) -> None:
        self._ask(self._monitor, b"SELECT pg_cancel_backend(%d)" % backend)

    def _install(self, strategy: Strategy) -> None:
        # Strategies that inherit one `install` share its tables.
        if (install := type(strategy).install) not in self._installed:
            try:
                strategy.install(self.observer)
            except Exception as error:
                raise failure(self.script.path, f"installing {strategy.name}", error) from None
            self._installed.add(install)
        self._clearings[strategy.name] = tables.clearing(self.observer, self.script, strategy)
        if install is not Strategy.install or strategy.tables:
            self.catalog.add_strategy(strategy.tables)

    def _retire(self, session: ActorSession) -> None:
        """End the session and wait for it, so that its locks are gone before the next step."""
        if self._sessions.get(session.name) is session:
            alive = b"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid = %d"
            while not session.name.startswith("replica") and self._ask(
                self.observer, alive % session.backend
            ):
                pass
            self._sessions.pop(session.name, None)
            self._busy.discard(session.name)

    def _build(self) -> None:
        tables.empty(self.observer, self.scratch)
        loading.load(self.script, self._setup, self.scratch)
        loading.set_path(self.observer, self.scratch)
        schemas = tables.schemas_of(self.observer, self.scratch)
        self.catalog = Catalog(self.observer, schemas)
        self.tables = tables.Tables(self.observer, schemas)
        self.watches = Watches(self.script, self.observer)
        self._schema_altered, self._installed, self._clearings = False, set(), {}

    def _connect_actor(self, kind: str) -> Connection[Any]:
        if kind == "replica" and (standby := self._server.standby()):
            # A replica has no SERIALIZABLE.
            level = min(self.isolation, Isolation.REPEATABLE_READ, key=list(Isolation).index)
            return self._connect(level=level, host=standby["host"])
        return self._connect(level=self.isolation)

    def _connect(
        self, *, autocommit: bool = False, level: Isolation = Isolation.READ_COMMITTED, **where: Any
    ) -> Connection[Any]:
        spelled = level.replace("-", r"\ ")
        options = f"-cdefault_transaction_isolation={spelled} {_SETTINGS}"
        return self.scratch.connect(autocommit=autocommit, options=options, **where)

    def _ask(self, connection: Connection[Any], query: bytes) -> list[bytes]:
        with connection.lock:
            result = connection.pgconn.exec_(query)
        if result.status != ExecStatus.TUPLES_OK:
            raise RacekitError(f"the server failed during the run: {result.get_error_message()}")
        return [result.get_value(row, 0) or b"" for row in range(result.ntuples)]

    def _close_sessions(self) -> None:
        # One that is still busy belongs to a stuck thread. The scratch database's drop ends it.
        for name in self._sessions.keys() - self._busy:
            self._sessions.pop(name).connection.close()


@contextmanager
def open_environment(
    script: Script, server: Server, scratch: Scratch, isolation: Isolation, broker: MemoryBroker
) -> Iterator[Environment]:
    with ExitStack() as exits:
        exits.enter_context(registry.probing([registry.PSYCOPG]))
        if registry.PSYCOPG.problem:
            raise RacekitError(registry.PSYCOPG.problem)
        try:
            yield Environment(script, server, scratch, isolation, broker, exits)
        except psycopg.OperationalError as error:
            raise RacekitError(f"the server failed during the run: {error}") from None
