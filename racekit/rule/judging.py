"""The rule.

A job is unsafe when it is published while a transaction of the same request, job or test is
open, that transaction writes, and the publication does not commit with it.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from types import CodeType

from racekit.findings import Kind
from racekit.probes.links import Link, Statement
from racekit.probes.publications import Publication
from racekit.probes.sql import DATA_VERBS, Verb
from racekit.probes.transactions import Level
from racekit.rule import rows
from racekit.rule.journal import Journal, ObservedEnqueue, Write
from racekit.rule.project import Project, Role, source_of

# SQLAlchemy's `dispatch.after_commit(...)` fires an event, and defers nothing.
_DEFERRING_CALL = re.compile(r"[\w.]*\b(?<!dispatch\.)(on_commit|after_commit)\(")


@dataclass
class UnsafeEnqueue:
    sighting: ObservedEnqueue
    level: Level | None
    """The application's outermost level. None where only production would have opened one."""
    kind: Kind
    writes: list[Write]
    unflushed: list[tuple[str, str]]

    @property
    def link(self) -> Link:
        return self.level.transaction.link if self.level else self.writes[0].link


def application_level(chain: list[Level], journal: Journal) -> Level | None:
    """The outermost level that is not a wrapper around this request, job or test."""
    root = chain[0]
    if not root.transaction.link.physical:
        return root
    for level in chain:
        opened_here = level.note is not None and level.note.unit is journal.unit
        # What a fixture leaves open is there to wrap the test.
        left_open = journal.unit.kind == "fixture" and journal.unit.finished and not level.closed
        if opened_here and not (level.origin.test_case or level.origin.unseen or left_open):
            return level
    return None


def judge(sighting: ObservedEnqueue, journal: Journal, project: Project) -> UnsafeEnqueue | None:
    if sighting.publication.category == "mail" and sighting.publication.parts:
        # The backend handed the message to a job, which is judged in its own right.
        return None
    for chain in sighting.chains:
        level = _really_committed(chain[0], sighting, journal, project)
        level = level or application_level(chain, journal)
        if level is None or _commits_with(sighting, level.transaction.link):
            continue
        if breach := _judge_level(sighting, chain[chain.index(level) :], journal, project):
            return None if _callback_of_a_stand_in(sighting, project) else breach
    return _judge_skipped(sighting, journal, project)


def is_deferred(sighting: ObservedEnqueue, project: Project) -> bool:
    """Whether a commit callback published it."""
    names = {"on_commit", "after_commit", "run_and_clear_commit_hooks", "captureOnCommitCallbacks"}
    return any(code.co_name in names for code, _ in sighting.stack) or _callback_of_a_stand_in(
        sighting, project
    )


def later_write_counts(
    write: Write, publication: Publication, *, deliberate: bool, follows_a_commit: bool
) -> bool:
    """For a write after the enqueue. `deliberate` is a block, as opposed to an autobegin."""
    if rows.stores_only_job_id(write, publication, inserts_too=not deliberate):
        return False
    return deliberate or not follows_a_commit or rows.names_row(write, publication)


def carriers_of(publication: Publication, statement: Statement) -> list[Link]:
    """The connection and session on which a statement inside the enqueue stored the job."""
    verbs = DATA_VERBS if publication.stored_by == "statement" else {Verb.WRITE}
    if publication.stored_by and any(command.verb in verbs for command in statement.commands):
        return [link for link in (statement.link, statement.link.session) if link]
    return []


def commits_with(publication: Publication, carriers: set[Link], link: Link) -> bool:
    if any(part.stored_by is None for part in publication.parts):
        return False
    would_use = publication.would_use
    return link in carriers or bool(would_use and would_use(link))


def _judge_level(
    sighting: ObservedEnqueue, chain: list[Level], journal: Journal, project: Project
) -> UnsafeEnqueue | None:
    level, link = chain[0], chain[0].transaction.link
    deliberate = level.origin.explicit and bool(level.note) and level.note.unit is journal.unit
    own_calls = project.own_calls(sighting.stack)
    by_the_test = not own_calls or project.role(own_calls[0][0]) is Role.TEST
    test_takes_part = deliberate or by_the_test or _ended_by_test(level, journal, project)
    straight_from_test = by_the_test and len(own_calls) < 2

    def counts(write: Write) -> bool:
        if write.arranged and not test_takes_part:
            return False
        # Undone by a savepoint that the enqueue was never in.
        below = (
            x for at in write.levels if at.transaction is level.transaction for x in at.chain()
        )
        if any(x.rolled_back and x not in level.chain() + chain for x in below):
            return False
        if write.order < sighting.order:
            return True
        # A transaction that a read happened to open runs on into whatever the caller does next.
        if not deliberate and write.call != sighting.call and not straight_from_test:
            return False
        follows_a_commit = not deliberate and any(
            earlier.order < sighting.order
            and (earlier.call == sighting.call or straight_from_test)
            and earlier not in writes
            for earlier in journal.writes
        )
        return later_write_counts(
            write, sighting.publication, deliberate=deliberate, follows_a_commit=follows_a_commit
        )

    writes = journal.writes_under.get(level, [])
    counted = [write for write in writes if counts(write)]
    unflushed = [
        change
        for change in sighting.unflushed.get(link, ())
        if test_takes_part or not journal.staged[link, change[0]]
    ]
    if not counted and not unflushed:
        return None
    # An enqueue that raised left no job behind for the rollback to orphan.
    orphaned = any(x.rolled_back for x in chain) and not sighting.refused
    kind = Kind.PHANTOM if orphaned else Kind.LATENT
    return UnsafeEnqueue(sighting, level, kind, counted, unflushed)


def _judge_skipped(
    sighting: ObservedEnqueue, journal: Journal, project: Project
) -> UnsafeEnqueue | None:
    if sighting.skipped is None or is_deferred(sighting, project):
        return None
    writes = [
        write
        for write in journal.writes
        if write.call == sighting.call
        and write.link.alias in sighting.skipped.aliases
        and not _commits_with(sighting, write.link)
        and not rows.stores_only_job_id(write, sighting.publication, inserts_too=False)
    ]
    return UnsafeEnqueue(sighting, None, Kind.LATENT, writes, []) if writes else None


def _commits_with(sighting: ObservedEnqueue, link: Link) -> bool:
    return commits_with(sighting.publication, sighting.carriers, link)


def _really_committed(
    root: Level, sighting: ObservedEnqueue, journal: Journal, project: Project
) -> Level | None:
    """A transaction that a fixture began, but that was no wrapper: the application committed it."""
    if root not in journal.endings or not root.committed or root.origin.test_case:
        return None
    callers = [project.own_calls(stack)[:1] for stack in (journal.endings[root], sighting.stack)]
    ender, enqueuer = ([project.role(code) for code, _ in calls] for calls in callers)
    return root if ender != [Role.TEST] or enqueuer == [Role.TEST] else None


def _ended_by_test(level: Level, journal: Journal, project: Project) -> bool:
    for call in project.own_calls(journal.endings.get(level, []))[:1]:
        explicit = re.search(r"\.(commit|rollback)\(\)", source_of(call))
        return project.role(call[0]) is Role.TEST and bool(explicit)
    return False


def _callback_of_a_stand_in(sighting: ObservedEnqueue, project: Project) -> bool:
    """Tests often replace on_commit with something that calls at once. Production waits."""
    if sighting.hook_alias:
        return False
    for call in sighting.stack:
        code = call[0]
        if code.co_name in ("on_commit", "after_commit") and _is_the_real_one(code, project):
            return False
        if {"on_commit", "after_commit"} & set(code.co_names) and _DEFERRING_CALL.match(
            source_of(call)
        ):
            return True
    return False


def _is_the_real_one(code: CodeType, project: Project) -> bool:
    in_django = code.co_filename.replace("\\", "/").endswith("db/backends/base/base.py")
    return in_django or project.role(code) is Role.RACEKIT
