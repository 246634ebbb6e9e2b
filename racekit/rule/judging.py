"""The rule: a job is unsafe if it is published while a transaction of the same request, job or
test is open, that transaction writes, and the publication does not commit with it.

An `Exposure` is one enqueue in one transaction, and says which writes count. The recorder asks it
as each write happens. The guard asks `judge` once the request, job or test is over.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property
from types import CodeType

from racekit.findings import Kind
from racekit.probes.links import Link
from racekit.probes.publications import Publication
from racekit.probes.transactions import Level
from racekit.rule import rows
from racekit.rule.job_code import JobCode
from racekit.rule.journal import Journal, ObservedEnqueue, Write
from racekit.rule.project import Project, Role, source_of

_DEFERRERS = frozenset({"on_commit", "after_commit"})
_CALLBACK_RUNNERS = _DEFERRERS | {"run_and_clear_commit_hooks", "captureOnCommitCallbacks"}
# SQLAlchemy's `dispatch.after_commit(...)` fires an event, and defers nothing.
_DEFERRING_CALL = re.compile(r"[\w.]*\b(?<!dispatch\.)(on_commit|after_commit)\(")


@dataclass
class UnsafeEnqueue:
    enqueue: ObservedEnqueue
    level: Level | None
    """The application's outermost level. None where only production would have opened one."""
    kind: Kind
    writes: list[Write]
    unflushed: list[tuple[str, str]]

    @property
    def link(self) -> Link:
        return self.level.transaction.link if self.level else self.writes[0].link


class Exposure:
    """An enqueue inside a transaction that it does not commit with."""

    def __init__(
        self, enqueue: ObservedEnqueue, chain: list[Level], journal: Journal, project: Project
    ) -> None:
        """`chain` runs from the application's outermost level down to the enqueue's."""
        self.enqueue, self.chain, self.level = enqueue, chain, chain[0]
        self._journal, self._project = journal, project
        self._deliberate = self.level.origin.explicit and journal.opened(self.level)
        """It is a block that the code chose to open, and not one that a first statement began."""

    def writes(self) -> list[Write]:
        return [write for write in self._journal.writes_in(self.level) if self.counts(write)]

    def unflushed(self) -> list[tuple[str, str]]:
        link, by_test = self.level.transaction.link, self._journal.staged
        changes = self.enqueue.unflushed.get(link, [])
        return [c for c in changes if not by_test.get((link, c[0])) or self._test_takes_part]

    @property
    def is_on_an_unrelated_alias(self) -> bool:
        """A commit callback has waited for the job's own database, and this is another one.

        The job's code says which database is its own. Where it does not, an alias other than
        "default" was somebody's choice, but "default" is what a forgotten `using=` gives.
        """
        alias, enqueue = self.enqueue.waited_for, self.enqueue
        if alias is None or self.level.transaction.link.alias in (alias, None):
            return False
        waited_for = [
            write
            for write in self._journal.writes
            if write.link.alias == alias
            and write.order < enqueue.order
            and self._is_same_call(write)
        ]
        code = JobCode(enqueue.publication, self._project)
        if not waited_for or any(code.uses(write.table) for write in self.writes()):
            return False
        return alias != "default" or any(code.uses(write.table) for write in waited_for)

    def counts(self, write: Write) -> bool:
        """Whether this write, made inside `level`, may be one that the job depends on."""
        # A test that adds rows to its session, and then calls the application, is only arranging.
        if write.arranged and not self._test_takes_part:
            return False
        if self._was_undone_alone(write):
            return False
        return write.order < self.enqueue.order or self._later_write_counts(write)

    def _was_undone_alone(self, write: Write) -> bool:
        """By a savepoint that the enqueue was never in, like a failed `get_or_create`'s."""
        around = write.chain_in(self.level.transaction)
        inside = around[around.index(self.level) :]
        return any(level.rolled_back and level not in self.chain for level in inside)

    def _later_write_counts(self, write: Write) -> bool:
        """In a block, `job.delay(id); order.save()` is the same race as the other way round.

        But a session begins a transaction at any read. After `commit(); job.delay(order.id)`, one
        is open again, and it runs on into whatever the caller does next.
        """
        publication = self.enqueue.publication
        if is_bookkeeping(write, publication, self._project, inserts_too=not self._deliberate):
            return False
        if self._deliberate:
            return True
        if not self._is_same_call(write):
            return False
        return not self._follows_a_commit or rows.names_row(write, publication)

    @cached_property
    def _follows_a_commit(self) -> bool:
        """Whether the job may be for a write that was made before this transaction."""
        return any(
            write.order < self.enqueue.order
            and self._is_same_call(write)
            and self.level not in write.chain_in(self.level.transaction)
            for write in self._journal.writes
        )

    def _is_same_call(self, write: Write) -> bool:
        # A test that enqueues in its own body plays the application, so all its lines are one.
        plays_the_application = len(self._callers) < 2 and self._enqueued_by_test
        return write.call in (0, self.enqueue.call) or plays_the_application

    @cached_property
    def _callers(self) -> list[Role]:
        return [self._project.role(code) for code, _ in self._project.own_calls(self.enqueue.stack)]

    @property
    def _enqueued_by_test(self) -> bool:
        return self._callers[:1] != [Role.APPLICATION]

    @cached_property
    def _test_takes_part(self) -> bool:
        """Whether the test's writes are part of the work: it opens, enqueues or commits."""
        if self._deliberate or self._enqueued_by_test:
            return True
        ender = self._project.own_call(self._journal.endings.get(self.level))
        if ender is None or self._project.role(ender[0]) is not Role.TEST:
            return False
        return bool(re.search(r"\.(commit|rollback)\(\)", source_of(ender)))


def exposures(enqueue: ObservedEnqueue, journal: Journal, project: Project) -> list[Exposure]:
    found = []
    for chain in enqueue.chains:
        was_no_wrapper = _application_committed(chain[0], enqueue, journal, project)
        level = chain[0] if was_no_wrapper else journal.application_level(chain)
        if level and not _commits_with(enqueue.publication, level.transaction.link):
            found.append(Exposure(enqueue, chain[chain.index(level) :], journal, project))
    return [exposure for exposure in found if not exposure.is_on_an_unrelated_alias]


def is_bookkeeping(
    write: Write, publication: Publication, project: Project, *, inserts_too: bool
) -> bool:
    """Whether the write only stores the job's id, in a row that the job does not load by it."""
    if not rows.stores_only_job_id(write, publication, inserts_too=inserts_too):
        return False
    code = JobCode(publication, project)
    # Many jobs log their id. To find an existing row by it, a job has to name the column.
    columns = rows.assigned_columns(write)
    may_find_it = not columns or any(map(code.names_column, columns))
    return not (code.reads_its_own_id and code.uses(write.table) and may_find_it)


def judge(enqueue: ObservedEnqueue, journal: Journal, project: Project) -> UnsafeEnqueue | None:
    if enqueue.publication.category == "mail" and enqueue.publication.parts:
        # The backend handed the message to a job, which is judged in its own right.
        return None
    for exposure in exposures(enqueue, journal, project):
        writes, unflushed = exposure.writes(), exposure.unflushed()
        if not (writes or unflushed):
            continue
        if _ran_by_a_stand_in(enqueue, project):
            return None
        # An enqueue that raised left no job behind for the rollback to orphan.
        orphaned = any(level.rolled_back for level in exposure.chain) and not enqueue.refused
        kind = Kind.PHANTOM if orphaned else Kind.LATENT
        return UnsafeEnqueue(enqueue, exposure.level, kind, writes, unflushed)
    return _judge_skipped(enqueue, journal, project)


def is_deferred(enqueue: ObservedEnqueue, project: Project) -> bool:
    """Whether a commit callback published it."""
    by_a_runner = any(code.co_name in _CALLBACK_RUNNERS for code, _ in enqueue.stack)
    return by_a_runner or _ran_by_a_stand_in(enqueue, project)


def _commits_with(publication: Publication, link: Link) -> bool:
    """Whether the job is a row on this connection, which no worker sees before the commit."""
    if any(part.stored_by is None for part in publication.parts):
        return False
    would_use = publication.would_use
    return link in publication.carriers or bool(would_use and would_use(link))


def _judge_skipped(
    enqueue: ObservedEnqueue, journal: Journal, project: Project
) -> UnsafeEnqueue | None:
    """A test that calls a view by itself steps around ATOMIC_REQUESTS. Production would not."""
    if enqueue.skipped is None or is_deferred(enqueue, project):
        return None
    writes = [
        write
        for write in journal.writes
        if write.call in (0, enqueue.call)
        and write.link.alias in enqueue.skipped.aliases
        and not _commits_with(enqueue.publication, write.link)
        and not is_bookkeeping(write, enqueue.publication, project, inserts_too=False)
    ]
    return UnsafeEnqueue(enqueue, None, Kind.LATENT, writes, []) if writes else None


def _application_committed(
    root: Level, enqueue: ObservedEnqueue, journal: Journal, project: Project
) -> bool:
    """A fixture may open a connection's transaction that the application goes on to commit.

    That is no wrapper. If the test commits it, it counts only for the test's own enqueues.
    """
    if root not in journal.endings or not root.committed or root.origin.test_case:
        return False
    ender, enqueuer = map(project.own_call, (journal.endings[root], enqueue.stack))
    if ender is None or project.role(ender[0]) is not Role.TEST:
        return True
    return enqueuer is not None and project.role(enqueuer[0]) is Role.TEST


def _ran_by_a_stand_in(enqueue: ObservedEnqueue, project: Project) -> bool:
    """Tests often replace on_commit with something that calls at once. Production waits."""
    if enqueue.hook_alias:
        return False
    for call in enqueue.stack:
        code = call[0]
        if code.co_name in _DEFERRERS and _is_the_real_one(code, project):
            return False
        if not _DEFERRERS.isdisjoint(code.co_names) and _DEFERRING_CALL.match(source_of(call)):
            return True
    return False


def _is_the_real_one(code: CodeType, project: Project) -> bool:
    in_django = code.co_filename.replace("\\", "/").endswith("db/backends/base/base.py")
    return in_django or project.role(code) is Role.RACEKIT
