"""Keeps a journal for each request, job, fixture and test, until it ends and can be judged."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from racekit.events import EventKind
from racekit.guard import callbacks
from racekit.guard.journal import GuardJournal
from racekit.probes import context, stacks, units
from racekit.probes.callbacks import CommitHook
from racekit.probes.links import Link, Statement
from racekit.probes.publications import Publication, in_progress
from racekit.probes.transactions import numbers
from racekit.probes.units import Unit
from racekit.rule import django_shapes, rows
from racekit.rule.journal import ObservedEnqueue, Write
from racekit.rule.project import Project, Role
from racekit.rule.settings import Settings
from racekit.rule.watcher import Watcher, is_the_projects_own

# A loop that enqueues from one line in one transaction teaches nothing after its first turns.
_TURNS_KEPT = 5
_MOST_DETAILED_WRITES = 2_000
_FRAMES_ABOVE_A_WRITE = 3
_OPENINGS = (EventKind.BEGIN, EventKind.SAVEPOINT)
_REPLACED_COMMIT = (
    "A test replaces Session.commit, so the order of commits and enqueues on that session is "
    "unknown. Instead, join the session to an outer transaction that the test rolls back."
)


class GuardWatcher(Watcher):
    def __init__(self, project: Project, settings: Settings) -> None:
        super().__init__(project, settings)
        self.journals: dict[Unit, GuardJournal] = {}
        self.blind_spots: set[str] = set()
        self.postponing_lines: set[tuple[str, int]] = set()
        self.mocked_deferrals: list[str] = []
        """The library of each. They confirm a fix, though nothing is ever published."""
        self.enqueue_listeners: list[Callable[[GuardJournal, ObservedEnqueue], None]] = []
        self.journal_listeners: list[Callable[[GuardJournal], None]] = []
        """Each is given a journal when its unit has ended."""

    def journal(self) -> GuardJournal | None:
        if (unit := units.current()) is None:
            return None
        return self.journals.get(unit) or self.journals.setdefault(unit, GuardJournal(unit))

    def on_boundary(self, kind: EventKind, link: Link, savepoint: str | None) -> None:
        if kind in _OPENINGS or link.subordinate or link.transaction is None:
            return
        ended = link.transaction.last_closed
        if ended is None or ended.origin.test_case or (journal := self.journal()) is None:
            return
        if kind is not EventKind.RELEASE:
            if ended.rolled_back:
                journal.rolled_back.append(ended)
        elif ended.written:
            journal.ended_block = ended
        if journal.enqueues and ended.parent is None:
            journal.endings[ended] = stacks.capture()
        if journal.registrations:
            callbacks.check_instances(journal, ended)

    def on_staged(self, link: Link, table: str) -> None:
        if (journal := self.journal()) and journal.staged.get((link, table), True):
            journal.staged[link, table] = self.project.running_role() is Role.TEST

    def on_write(self, statement: Statement, table: str | None) -> None:
        # What a library's enqueue call writes is the job's own row. But the row that a mail
        # backend stores may be the one that its job will look for.
        inside = in_progress()
        if inside and inside.category != "job":
            inside = None
        if (inside and not is_the_projects_own(inside)) or (journal := self.journal()) is None:
            return
        link, levels = statement.link, statement.levels
        # A fixture's calls cost more to tell apart, and matter only after an enqueue.
        is_any_call = journal.unit.kind == "fixture" and not journal.enqueues
        call = 0 if is_any_call else self._call(journal)
        arranged = self.is_arranged(journal, link, table)
        # After a rollback, any write may make the undone row anew.
        if journal.rolled_back or (levels and not levels[0].origin.test_case):
            row = Write(
                next(numbers), link, levels, table, sql=statement.sql, params=statement.params
            )
            journal.rows.append((row, rows.keys_made(statement)))
        key: Hashable = link, levels, table, call, arranged, len(journal.enqueues), inside
        follows_a_job = journal.is_exposed or call in journal.enqueuing_calls
        if follows_a_job and len(journal.kept) < _MOST_DETAILED_WRITES:
            write = Write(next(numbers), link, levels, table, 0.0, call, arranged)
            write.sql, write.params, write.inside = statement.sql, statement.params, inside
            write.stack = self.project.stack_to_own_call(_FRAMES_ABOVE_A_WRITE)
            journal.kept[write] = write
        elif key not in journal.kept:
            journal.kept[key] = write = Write(
                next(numbers), link, levels, table, 0.0, call, arranged
            )
            write.inside = inside

    def observed(self, publication: Publication) -> ObservedEnqueue:
        enqueue = super().observed(publication)
        for link in [link for link in enqueue.unflushed if link.commit_replaced]:
            self.blind_spots.add(_REPLACED_COMMIT)
            enqueue.chains = [c for c in enqueue.chains if c[0].transaction.link is not link]
        if journal := self.journal():
            enqueue.call, enqueue.ended_block = self._call(journal), journal.ended_block
            enqueue.skipped = django_shapes.skipped_transaction(
                journal.unit, enqueue.stack, self.settings
            )
            for link, changes in enqueue.unflushed.items():
                # A fixture's changes are not in this journal.
                changes[:] = [each for each in changes if (link, each[0]) in journal.staged]
        return enqueue

    def on_enqueue(self, enqueue: ObservedEnqueue) -> None:
        if (journal := self.journal()) is None:
            return
        for listener in self.enqueue_listeners:
            listener(journal, enqueue)
        levels = [chain[-1] for chain in enqueue.chains]
        key = (enqueue.publication.job, stacks.identity(enqueue.stack), enqueue.allowances, *levels)
        journal.repeats[key] = turns = journal.repeats.get(key, 0) + 1
        if turns <= _TURNS_KEPT:
            journal.add(enqueue)

    def on_commit_hook(self, hook: CommitHook) -> None:
        if (journal := self.journal()) is None:
            return
        if journal.enqueues and journal.enqueues[-1].publication.result is hook.callback:
            journal.enqueues[-1].called_not_passed = True
            return
        super().on_commit_hook(hook)
        registration = callbacks.register(hook, next(numbers), stacks.capture())
        journal.registrations.append(registration)
        level = hook.link.level
        registration.block = level and journal.application_level(level.chain())
        if level is None or registration.block:
            return
        # Only the test's wrapper holds the callback back. In production it runs now, which is
        # unsafe if the application has a transaction open on another alias.
        if publication := registration.job:
            enqueue = self.observed(publication)
            enqueue.waited_for = hook.link.alias
            others = (t for t in context.open_transactions() if t.link is not hook.link)
            if any(journal.application_level(other.level.chain()) for other in others):
                enqueue.hook_alias, registration.level = hook.link.alias, None
                journal.add(enqueue)
            else:
                journal.held_by_wrapper.append(enqueue)
                journal.enqueuing_calls.add(enqueue.call)

    def on_finish(self, unit: Unit) -> None:
        if (journal := self.journals.pop(unit, None)) is None:
            return
        if journal.registrations and unit.kind in ("request", "job") and (test := unit.test):
            outer = self.journals.setdefault(test, GuardJournal(test))
            outer.outstanding += journal.registrations
            journal.handed_over = True
        for listener in self.journal_listeners:
            listener(journal)

    def on_postponed(self) -> None:
        places = map(self.project.place, self.project.own_calls(stacks.capture()))
        self.postponing_lines.update((place.file, place.line) for place in places)

    def on_mocked_deferral(self, publication: Publication) -> None:
        self.mocked_deferrals.append(publication.library)

    def on_blind_spot(self, what: str) -> None:
        self.blind_spots.add(what)

    def _call(self, journal: GuardJournal) -> int:
        """Where the test or fixture has got to, which tells one of its calls from the next."""
        if journal.unit.kind == "fixture":
            # All of a test's fixtures are one unit.
            frame = self.project.test_frame()
            return hash((id(frame.f_code), frame.f_lasti)) if frame else 0
        if journal.test_frame is None and journal.unit.kind == "test":
            journal.test_frame = self.project.test_frame()
        return journal.test_frame.f_lasti if journal.test_frame else 0

    def is_arranged(self, journal: GuardJournal, link: Link, table: str | None) -> bool:
        """Whether a write now being made is the test's own, as `Write.arranged` has it."""
        owner = link.session or link
        if owner.transaction is None:
            return False
        origin = owner.transaction.root.origin
        if origin.test_case or (origin.explicit and owner.library == "Django"):
            return False
        # A flush writes what was staged earlier, whoever's query sets it off.
        if table and any(frame.f_code.co_name == "_flush" for frame in stacks.frames()):
            staged = [by_test for (at, _), by_test in journal.staged.items() if at is owner]
            return journal.staged.get((owner, table), all(staged))
        return self.project.running_role() is Role.TEST
