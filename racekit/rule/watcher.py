"""Listens to the probes, and keeps a journal for each request, job and test."""

from __future__ import annotations

import itertools
from collections.abc import Callable

from racekit.events import EventKind
from racekit.probes import context, publications, stacks, units
from racekit.probes.hooks import CommitHook
from racekit.probes.links import Link, Statement
from racekit.probes.publications import Publication
from racekit.probes.queues import enqueued_by
from racekit.probes.stream import Listener
from racekit.probes.transactions import Level
from racekit.probes.units import Unit
from racekit.rule import callbacks, django_shapes
from racekit.rule.allowing import allowances
from racekit.rule.journal import Journal, ObservedEnqueue, Opening, Write
from racekit.rule.judging import application_level, carriers_of
from racekit.rule.project import Project, Role
from racekit.rule.settings import Settings

# A loop that enqueues from one line in one transaction teaches nothing after its first turns.
_TURNS_KEPT = 5
_MOST_DETAILED_WRITES = 2_000
_REPLACED_COMMIT = (
    "A test replaces Session.commit, so the order of commits and enqueues on that session is "
    "unknown. Instead, join the session to an outer transaction that the test rolls back."
)
_order = itertools.count()


class Watcher(Listener):
    needs_reads = False

    def __init__(self, project: Project, settings: Settings) -> None:
        self.journals: dict[Unit, Journal] = {}
        self.blind_spots: set[str] = set()
        self.postponing_lines: set[tuple[str, int]] = set()
        self.on_sighting: list[Callable[[Journal, ObservedEnqueue], None]] = []
        self.on_journal: list[Callable[[Journal], None]] = []
        self._project, self._settings = project, settings
        self._publishing: dict[Publication, ObservedEnqueue] = {}

    def journal(self) -> Journal | None:
        if (unit := units.current()) is None:
            return None
        return self.journals.get(unit) or self.journals.setdefault(unit, Journal(unit))

    def on_boundary(self, kind: EventKind, link: Link, savepoint: str | None) -> None:
        level = link.level
        assert level is not None
        if kind is EventKind.BEGIN or kind is EventKind.SAVEPOINT:
            stack = [] if level.origin.test_case or link.subordinate else stacks.capture()
            level.note = Opening(units.current(), stack, next(_order))
            return
        if (journal := self.journal()) is None or link.subordinate:
            return
        ended = link.transaction.last_closed if link.transaction else None
        if ended is None:
            return
        if kind is EventKind.ROLLBACK or kind is EventKind.ROLLBACK_TO:
            journal.rolled_back.append(ended)
        if kind is EventKind.RELEASE and ended in journal.writes_under:
            journal.ended_block = ended
        if journal.sightings and ended.parent is None:
            journal.endings[ended] = stacks.capture()
        if journal.registrations:
            callbacks.check_instances(journal, ended)

    def on_staged(self, link: Link, table: str) -> None:
        if (journal := self.journal()) and journal.staged.get((link, table), True):
            journal.staged[link, table] = self._project.running_role() is Role.TEST

    def after_statement(self, statement: Statement) -> None:
        if self._publishing and (sighting := self._sighting_in_progress()):
            sighting.carriers.update(carriers_of(sighting.publication, statement))

    def on_write(self, statement: Statement, table: str | None) -> None:
        publication = publications.in_progress()
        # The row that a mail backend stores may be the one that its job will look for.
        if (journal := self.journal()) is None or (publication and publication.category == "job"):
            return
        link = statement.link
        levels = [link.transaction.level] if link.transaction else []
        if levels and link.session and link.session.level:
            levels.append(link.session.level)
        call, arranged = self._call(journal), self.is_arranged(journal, link, table)
        after_a_job = journal.sightings or journal.held_by_wrapper
        detailed = after_a_job and len(journal.writes) < _MOST_DETAILED_WRITES
        if not detailed:
            key = (link, *levels, table, call, arranged, len(journal.sightings))
            if key in journal.write_keys:
                return
            journal.write_keys.add(key)
        write = Write(next(_order), call, link, levels, table, arranged)
        if detailed:
            write.sql, write.params, write.stack = statement.sql, statement.params, stacks.capture()
        journal.writes.append(write)
        for level in levels:
            for enclosing in level.chain():
                journal.writes_under.setdefault(enclosing, []).append(write)

    def before_publish(self, publication: Publication) -> None:
        if journal := self.journal():
            self._publishing[publication] = self._sight(journal, publication)

    def after_publish(self, publication: Publication) -> None:
        sighting, journal = self._publishing.pop(publication, None), self.journal()
        if sighting is None or journal is None or publication.postponed:
            return
        # A project's own enqueue function that only registers a callback publishes nothing.
        if journal.registrations and not publication.parts:
            last = journal.registrations[-1]
            if last.order > sighting.order and not last.hook.ran:
                return
        self._keep(journal, sighting)

    def on_commit_hook(self, hook: CommitHook) -> None:
        if (journal := self.journal()) is None:
            return
        if journal.sightings and journal.sightings[-1].publication.result is hook.callback:
            journal.sightings[-1].called_not_passed = True
            return
        registration = callbacks.register(hook, next(_order), stacks.capture())
        journal.registrations.append(registration)
        level = hook.link.level
        if level and not application_level(level.chain(), journal):
            # Only the test's wrapper holds it back: in production it runs now.
            others = (t for t in context.open_transactions() if t.link is not hook.link)
            exposed = any(application_level(t.level.chain(), journal) for t in others)
            if publication := enqueued_by(hook.callback):
                sighting = self._sight(journal, publication)
                if exposed:
                    sighting.hook_alias, registration.level = hook.link.alias, None
                (journal.sightings if exposed else journal.held_by_wrapper).append(sighting)

    def on_finish(self, unit: Unit) -> None:
        if journal := self.journals.pop(unit, None):
            home = units.ambient()
            if home and unit.kind in ("request", "job") and journal.registrations:
                outer = self.journals.setdefault(home, Journal(home))
                outer.outstanding += journal.registrations
                journal.handed_over = True
            for callback in self.on_journal:
                callback(journal)

    def on_postponed(self) -> None:
        places = map(self._project.place, self._project.own_calls(stacks.capture()))
        self.postponing_lines.update((place.file, place.line) for place in places)

    def on_blind_spot(self, what: str) -> None:
        self.blind_spots.add(what)

    def sighting_of(self, publication: Publication) -> ObservedEnqueue | None:
        return self._publishing.get(publication)

    def _sighting_in_progress(self) -> ObservedEnqueue | None:
        publication = publications.in_progress()
        return self._publishing.get(publication) if publication else None

    def _sight(self, journal: Journal, publication: Publication) -> ObservedEnqueue:
        chains: list[list[Level]] = []
        unflushed = {}
        for transaction in context.open_transactions():
            link = transaction.link
            if link.commit_replaced:
                self.blind_spots.add(_REPLACED_COMMIT)
            elif not link.subordinate:
                chains.append([transaction.root] if link.joined else transaction.level.chain())
                unflushed[link] = [
                    change for change in link.unflushed() if (link, change[0]) in journal.staged
                ]
        sighting = ObservedEnqueue(
            publication,
            next(_order),
            self._call(journal),
            stacks.capture(),
            chains,
            allowances.get(),
            unflushed,
            journal.ended_block,
        )
        sighting.skipped = django_shapes.skipped_transaction(journal.unit, self._settings)
        return sighting

    def _keep(self, journal: Journal, sighting: ObservedEnqueue) -> None:
        for callback in self.on_sighting:
            callback(journal, sighting)
        levels = (chain[-1] for chain in sighting.chains)
        # Hashing a code object hashes all of its contents.
        path = tuple([(id(code), offset) for code, offset in sighting.stack])
        key = (sighting.publication.job, path, sighting.allowances, *levels)
        journal.repeats[key] += 1
        if journal.repeats[key] <= _TURNS_KEPT:
            journal.sightings.append(sighting)

    def _call(self, journal: Journal) -> int:
        """Where the test function has got to, which tells one of its calls from the next."""
        if journal.unit.kind != "test":
            return 0
        if journal.test_frame is None:
            tests = [f for f in stacks.frames() if self._project.role(f.f_code) is Role.TEST]
            named = [frame for frame in tests if frame.f_code.co_name.startswith("test")]
            journal.test_frame = (named or tests or [None])[-1]  # type: ignore[list-item]
        return journal.test_frame.f_lasti if journal.test_frame else 0

    def is_arranged(self, journal: Journal, link: Link, table: str | None) -> bool:
        owner = link.session or link
        if owner.transaction is None or owner.transaction.root.origin.test_case:
            return False
        if owner.library == "Django" and owner.transaction.root.origin.explicit:
            return False
        # A flush writes what was staged earlier, whoever's query sets it off.
        if table and any(f.f_code.co_name == "_flush" for f in stacks.frames()):
            staged = [by_test for (at, _), by_test in journal.staged.items() if at is owner]
            return journal.staged.get((owner, table), all(staged))
        return self._project.running_role() is Role.TEST
