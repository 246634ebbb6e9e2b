"""Makes a test's commits real on its private copy, whatever wrapper it runs in.

The wrapper stays in place for the framework to see. Beneath it, the driver commits what the test
has arranged before the application starts to write, and the application's work when its outermost
block ends. The open savepoints are then set again, so that the wrapper can still roll back.
"""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from racekit.events import EventKind
from racekit.guard.guard import Guard
from racekit.guard.journal import GuardJournal
from racekit.probes.links import Link, Statement
from racekit.probes.patches import Function, Patches
from racekit.probes.sql import DATA_VERBS, Verb
from racekit.probes.transactions import Level
from racekit.prove.copies.privacy import Privacy
from racekit.prove.databases import (
    TAKES_LOCKS,
    CannotProve,
    Database,
    database_of,
    driver_of,
    query,
    quoted,
    unobserved,
)
from racekit.rule.project import Place, Role

_LAYERS = ("Django", "SQLAlchemy")


class RealCommits:
    def __init__(
        self,
        guard: Guard,
        privacy: Privacy,
        *,
        test_is_the_application: bool,
        opened_in_fixture: Place | None,
    ) -> None:
        """`opened_in_fixture` is the flagged transaction's opener, if a fixture enqueues."""
        self._project, self._opened_in_fixture = guard.project, opened_in_fixture
        self._privacy = privacy
        self.databases: dict[Link, Database] = {}
        self.doomed: Level | None = None
        """The application's transaction that is to roll back instead."""
        self._watcher, self._test_is_the_application = guard.watcher, test_is_the_application
        self._arranged: set[Link] = set()
        self._holding: dict[Link, Level] = {}

    def take_on(self, link: Link) -> None:
        """For the flagged transaction's link, which may have run no statement yet."""
        if link.library not in _LAYERS:
            raise CannotProve(
                f"its transaction is on {link.library} itself, and racekit can commit beneath "
                "only Django and SQLAlchemy. Use the real_worker fixture"
            )
        if link.dbapi_connection() is not None:
            self._remember(link)

    def before_statement(self, statement: Statement) -> None:
        link, verbs = statement.link, {command.verb for command in statement.commands}
        if link.library not in _LAYERS or link.dbapi_connection() is None:
            return
        if Verb.COMMIT in verbs and link in self._holding and self._holding[link] is self.doomed:
            self._end(link, commit=False)
        if not verbs & DATA_VERBS:
            return
        self._remember(link)
        level = self._application_level(statement)
        if level is None:
            if Verb.WRITE in verbs and link.transaction:
                self._arranged.add(link)
            return
        self.commit_arrangements()
        if Verb.WRITE in verbs or TAKES_LOCKS.search(statement.sql):
            self._holding[link] = level

    def after_statement(self, statement: Statement) -> None:
        # An enqueue is outside SQLAlchemy's greenlet, where an async connection cannot commit.
        if statement.link in self._arranged and _is_async(statement.link) and not statement.error:
            self.commit_arrangements()

    def outermost(self, journal: GuardJournal, chain: list[Level]) -> Level | None:
        """The application's level. Until a fixture ends, the guard cannot tell its wrappers."""
        if journal.unit.kind == "fixture" and chain[0].transaction.link.physical:
            own = (level for level in chain if not journal.is_wrapper(level))
            return next((level for level in own if not self._wraps_the_test(level)), None)
        return journal.application_level(chain)

    def _wraps_the_test(self, level: Level) -> bool:
        origin = level.origin
        if (
            origin.decorated
            or not origin.explicit
            or (call := self._project.own_call(level.stack)) is None
        ):
            return False
        place = self._project.place(call)
        by_test = self._project.role_of_file(place.file) is Role.TEST
        return by_test and place != self._opened_in_fixture

    def on_boundary(self, kind: EventKind) -> None:
        if kind in (EventKind.BEGIN, EventKind.SAVEPOINT):
            return
        for link, level in list(self._holding.items()):
            if level.closed:
                del self._holding[link]
                if not level.rolled_back:
                    self._end(link, commit=level is not self.doomed)

    def finish(self, level: Level) -> None:
        """The test has left the commit to a caller that it does not have."""
        for link in [link for link, held in self._holding.items() if held is level]:
            del self._holding[link]
            self._end(link, commit=level is not self.doomed)

    def commit_arrangements(self) -> None:
        for link in self._arranged - self._holding.keys():
            self._arranged.discard(link)
            self._end(link, commit=True)

    def _remember(self, link: Link) -> None:
        if link not in self.databases:
            database = database_of(link)
            if database.vendor == "sqlite" and not database.name:
                raise CannotProve(
                    "its SQLite database is in memory, where a second connection cannot see only "
                    'what is committed. Use a file: in Django, set "TEST": {"NAME": "test.db"}'
                )
            # The commits that this class makes pass no listener, so it checks for itself.
            self._privacy.require_copy(link)
            self.databases[link] = database

    def _application_level(self, statement: Statement) -> Level | None:
        link, journal = statement.link, self._watcher.journal()
        innermost = (link.session or link).level
        if journal is None or innermost is None:
            return None
        if journal.unit.kind == "fixture" and not self._opened_in_fixture:
            return None
        level = self.outermost(journal, innermost.chain())
        tables = [table for command in statement.commands for table in command.tables]
        if level is None or level.origin.explicit or self._test_is_the_application or not tables:
            return level
        return None if self._watcher.is_arranged(journal, link, tables[0]) else level

    def _end(self, link: Link, *, commit: bool) -> None:
        transaction, dbapi = link.transaction, link.dbapi_connection()
        if transaction is None or transaction.ended or dbapi is None:
            return
        if _is_async(link) and not sys.modules["sqlalchemy.util.concurrency"].in_greenlet():
            self._end_on_its_loop(link, commit=commit)
            return
        with unobserved(link):
            dbapi.commit() if commit else dbapi.rollback()
        if self.databases[link].vendor == "sqlite":
            query(link, "BEGIN")
        for level in transaction.level.chain()[1:]:
            mark = "`" if self.databases[link].vendor == "mysql" else '"'
            query(link, f"SAVEPOINT {quoted(level.name or '', mark)}")

    def _end_on_its_loop(self, link: Link, *, commit: bool) -> None:
        if asyncio._get_running_loop():
            raise CannotProve("its async connection is busy. Commit the test's own rows first")
        work = sys.modules["sqlalchemy.util"].greenlet_spawn(self._end, link, commit=commit)
        # Only asyncpg ties a connection to one event loop.
        loop = getattr(driver_of(link), "_loop", None)
        with closing(asyncio.new_event_loop()) as spare:
            (loop or spare).run_until_complete(work)


@contextmanager
def whole_results() -> Iterator[None]:
    """Fetch each result at once. A cursor on the server would not outlive these commits."""

    def chunked_cursor(original: Function) -> Function:
        return lambda connection: connection.cursor()

    def use_server_side_cursor(original: Function) -> Function:
        def use(context: Any) -> Any:
            # An async `stream` insists on one.
            return context.dialect.is_async and original(context)

        return use

    patches = Patches()
    if django := sys.modules.get("django.db.backends.postgresql.base"):
        patches.wrap(django.DatabaseWrapper, "chunked_cursor", chunked_cursor)
    if default := sys.modules.get("sqlalchemy.engine.default"):
        context = default.DefaultExecutionContext
        patches.wrap(context, "_use_server_side_cursor", use_server_side_cursor)
    try:
        yield
    finally:
        patches.undo()


def _is_async(link: Link) -> bool:
    return driver_of(link) is not link.dbapi_connection()
