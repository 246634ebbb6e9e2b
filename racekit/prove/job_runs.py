"""Runs a job once, on its own thread and connections, and notes what it read and did."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import random
import re
import sys
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from racekit.probes import stream, units
from racekit.probes.failures import sqlstate_of
from racekit.probes.links import Link, Statement
from racekit.probes.patches import Function, Patches
from racekit.probes.publications import Publication
from racekit.probes.sql import Verb
from racekit.prove import job_sandbox
from racekit.prove.caches import PrivateCaches
from racekit.prove.confinement import jobs
from racekit.prove.confinement.dry_run import DryRun
from racekit.prove.databases import CannotProve, Database, SideConnection, query

PATIENCE = 60
_LOCK_TIMEOUT, _MYSQL_LOCK_TIMEOUT = "55P03", 1205
_TERMINATE = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE pid = ANY (%s) AND datname = current_database()
"""
_AWAIT_END = "SELECT pg_advisory_xact_lock(%s, pid) FROM unnest(%s::int[]) AS pid"
_SHUFFLED = re.compile(r"\bORDER\s+BY\b.*\bRAND(OM)?\(\)", re.IGNORECASE | re.DOTALL)


class Read(NamedTuple):
    sql: str
    params: list[object]
    columns: list[str]
    rows: list[tuple[Any, ...]]


class Effect(NamedTuple):
    what: str
    """A verb phrase: `sent a mail`, `wrote receipts`."""
    values: list[object]


@dataclass
class JobRun:
    reads: list[Read] = field(default_factory=list)
    effects: list[Effect] = field(default_factory=list)
    error: BaseException | None = None
    waited: bool = False
    locked_out: bool = False
    """What it waited for was SQLite's one lock, which any write needs."""
    lock_ignored: bool = False
    """It asked SQLite for a row lock, which would have made it wait on PostgreSQL."""
    failed_statement: bool = False
    unseen_reads: bool = False
    """It called a database function, which cannot be asked twice to learn its result."""
    refused: list[str] = field(default_factory=list)
    withheld: list[jobs.Attempt] = field(default_factory=list)
    """Its effects on files and processes that racekit kept from happening."""
    stopped: list[jobs.Attempt] = field(default_factory=list)
    """Those of them that it got an error for, so that the rest of its work was not seen."""


class JobRunner(stream.Listener):
    def __init__(self, databases: Mapping[Link, Database], caches: PrivateCaches) -> None:
        self._databases, self._caches = databases, caches
        self._thread: threading.Thread | None = None
        self._run = JobRun()
        self._aliases: set[str] = set()
        self._obstacle: CannotProve | None = None
        self._dice = random.getstate()

    def on_its_thread(self) -> bool:
        return threading.current_thread() is self._thread

    def run(self, job: Callable[[], object]) -> JobRun:
        self._run = JobRun()
        # A random choice among few values can agree in the two late runs by chance, and would
        # then pass for an effect of the race. So the runs all start from the same state.
        dice = random.getstate()
        random.setstate(self._dice)
        self._aliases = {link.alias for link in self._databases if link.alias}
        files, patches = DryRun(self._note), Patches()
        connections = job_sandbox.SqlAlchemyConnections(patches, self.on_its_thread)
        files.refused = self._run.refused
        files.attach(patches)
        work = partial(self._work, job, connections, files)
        self._thread = threading.Thread(target=work, daemon=True)
        if mock := sys.modules.get("unittest.mock"):
            patches.wrap(mock.CallableMixin, "_increment_mock_call", self._note_mock_call)
        if any(database.vendor == "sqlite" for database in self._databases.values()):
            if models := sys.modules.get("django.db.models"):
                patches.wrap(models.QuerySet, "select_for_update", self._note_ignored_lock)
            if selectable := sys.modules.get("sqlalchemy.sql.selectable"):
                patches.wrap(selectable.ForUpdateArg, "__init__", self._note_ignored_lock)
        with ExitStack() as exits, stream.listening(self):
            exits.callback(files.finish)
            exits.callback(patches.undo)
            exits.callback(random.setstate, dice)
            self._thread.start()
            self._thread.join(PATIENCE)
            files.wait_for_threads()
        self._run.withheld, self._run.stopped = files.withheld, files.stopped
        if files.withheld and isinstance(self._run.error, OSError):
            # The job may have failed on a file that racekit only pretended to write.
            self._run.stopped = files.stopped or files.withheld[-1:]
        if self._run.stopped:
            # Whatever it raised may be racekit's doing.
            self._run.error = None
        self._end_backends(connections.backends)
        if self._thread.is_alive():
            raise CannotProve(f"the job had not ended after {PATIENCE} s")
        if self._obstacle:
            raise self._obstacle
        return self._run

    def before_statement(self, statement: Statement) -> None:
        if self.on_its_thread() and (reason := self._why_not(statement)):
            # Kept as well as raised, since the job may catch it.
            self._obstacle = CannotProve(reason)
            raise self._obstacle

    def after_statement(self, statement: Statement) -> None:
        if not self.on_its_thread():
            return
        if error := statement.error:
            self._run.failed_statement = True
            self._run.locked_out |= "database is locked" in str(error)
            self._run.waited |= _is_lock_timeout(error) or self._run.locked_out
        elif [command.verb for command in statement.commands] == [Verb.READ]:
            self._note_read(statement)
        elif statement.sql.lstrip()[:6].upper() in ("UPDATE", "DELETE"):
            # Which rows a write finds is something that it has read.
            self._run.reads.append(Read(statement.sql, [], [], [()] * statement.cursor.rowcount))

    def on_write(self, statement: Statement, table: str | None) -> None:
        if self.on_its_thread():
            self._note(f"wrote {table or 'rows'}", statement.sql, statement.params)

    def before_publish(self, publication: Publication) -> None:
        if self.on_its_thread():
            publication.suppressed = True
            what = (
                "sent a mail" if publication.category == "mail" else f"enqueued {publication.job}"
            )
            self._note(what, publication.args, publication.kwargs)

    def _why_not(self, statement: Statement) -> str | None:
        link = statement.link
        if link in self._databases:
            return "the job uses the test's own session or connection, not a new one"
        undone_later = link.library == "SQLAlchemy" or link.alias in self._aliases
        if undone_later or not any(command.verb is Verb.WRITE for command in statement.commands):
            return None
        where = f"to the database {link.alias!r}" if link.alias else f"through {link.library}"
        advice = "Use that database earlier in the test" if link.alias else "Mock that write"
        return f"the job writes {where}, where racekit could not undo it. {advice}"

    def _work(self, job: Callable[[], object], connections: Any, files: DryRun) -> None:
        async def wait_for(result: Any) -> None:
            try:
                await result
            finally:
                if util := sys.modules.get("sqlalchemy.util"):
                    await util.greenlet_spawn(connections.close)

        cached: list[tuple[str, list[object]]] = []
        # As a fixture, so that the guard takes the transaction around the job for a wrapper.
        with units.entering(units.Unit("fixture")), jobs.following_this_thread():
            try:
                # The job's `on_commit` callbacks run as its transactions end, and are its work too.
                with (
                    self._caches.for_a_job(cached),
                    jobs.confined(files),
                    job_sandbox.django_transactions(self._aliases),
                ):
                    # What a new connection asks about its server is not the job's reading.
                    self._run.reads.clear()
                    self._run.unseen_reads = False
                    if inspect.isawaitable(result := job()):
                        asyncio.run(wait_for(result))
            except BaseException as error:
                self._run.error = error
                self._run.failed_statement |= type(error).__name__ == "IntegrityError"
            finally:
                connections.close()
        for what, values in cached:
            self._note(what, values)

    def _note_read(self, statement: Statement) -> None:
        if statement.link.dbapi_connection() is None or statement.commands[0].calls_function:
            self._run.unseen_reads = True
            return
        # Asked again, since the rows of the job's own cursor are the job's to fetch.
        columns, rows = query(statement.link, statement.sql, statement.params)
        if _SHUFFLED.search(statement.sql):
            # Two late runs can draw the same rows by chance, so only their number tells.
            rows = [()] * len(rows)
        self._run.reads.append(Read(statement.sql, list(_flat(statement.params)), columns, rows))

    def _note(self, what: str, *values: object) -> list[object]:
        self._run.effects.append(effect := Effect(what, list(_flat(values))))
        return effect.values

    def _note_mock_call(self, original: Function) -> Function:
        def called(mock: Any, /, *args: Any, **kwargs: Any) -> Any:
            # A mock stands for something outside, such as a search index or a payment service.
            if self.on_its_thread() and not mock._extract_mock_name().endswith("__"):
                self._note(f"called {mock._extract_mock_name()}", args, kwargs)
            return original(mock, *args, **kwargs)

        return called

    def _note_ignored_lock(self, original: Function) -> Function:
        def lock(*args: Any, **kwargs: Any) -> Any:
            self._run.lock_ignored |= self.on_its_thread()
            return original(*args, **kwargs)

        return lock

    def _end_backends(self, backends: list[int]) -> None:
        """A connection made on an event loop that has since closed cannot be closed from here."""
        for database in set(self._databases.values()):
            if backends and database.vendor == "postgresql":
                with closing(SideConnection(database)) as db:
                    db.ask(_TERMINATE, backends)
                    # A backend ends in its own time, and the next run must not meet its locks.
                    db.ask(_AWAIT_END, job_sandbox.JOB_LOCK, backends)


def run_to_end(function: Callable[[], object]) -> object:
    result = function()
    if not inspect.isawaitable(result):
        return result

    async def wait() -> object:
        return await result

    # On a thread of its own, since the caller may be inside an event loop.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(contextvars.copy_context().run, asyncio.run, wait()).result()


def _is_lock_timeout(error: BaseException) -> bool:
    first = getattr(error, "orig", error).args[:1]
    return sqlstate_of(error) == _LOCK_TIMEOUT or first == (_MYSQL_LOCK_TIMEOUT,)


def _flat(value: Any) -> Any:
    if isinstance(value, Mapping):
        value = list(value.values())
    if hasattr(value, "recipients") and hasattr(value, "subject"):
        value = [str(value.subject), str(value.body), value.recipients()]
    if isinstance(value, list | tuple):
        for item in value:
            yield from _flat(item)
    elif "psycopg" not in type(value).__module__:
        yield value
    else:
        yield int(value) if isinstance(value, int) else getattr(value, "obj", None) or str(value)
