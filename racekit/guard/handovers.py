"""Follows work that is handed over inside the process: to a thread, a pool or a task.

Most of it is harmless. So a handover is judged as an enqueue only once its work has published a
job, or has read on another connection a table that the transaction wrote. That may be long after
the request or the test has ended.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import ref

from racekit.events import EventKind
from racekit.guard import work_shapes
from racekit.guard.journal import GuardJournal
from racekit.guard.watcher import GuardWatcher
from racekit.probes import context, registry, stacks, stream, units
from racekit.probes.context import Loan, Work
from racekit.probes.enqueues.wrapping import or_blind_spot
from racekit.probes.links import Link, Statement
from racekit.probes.publications import Publication, in_progress
from racekit.probes.read_tables import tables_read
from racekit.probes.stacks import Stack
from racekit.probes.transactions import Level, Transaction, numbers
from racekit.probes.units import Unit
from racekit.rule import judging
from racekit.rule.journal import ObservedEnqueue

_FAILED = "work that was handed to a thread or a task, which racekit failed to follow"
_ADD_TASK = "BackgroundTasks.add_task"
_ENDINGS = (EventKind.COMMIT, EventKind.ROLLBACK, EventKind.OUTCOME_UNKNOWN)


@dataclass(eq=False, slots=True)
class _Act:
    """Something that the work did, which is harmful if it depends on the transaction."""

    what: str
    """The table that it read, or the job that it published."""
    is_read: bool
    stack: Stack
    was_late: bool
    """Whether the transaction had ended by then."""
    order: int = field(default_factory=numbers.__next__)

    def depends_on(self, unsafe: judging.UnsafeEnqueue) -> bool:
        if not self.is_read:
            return True
        # Reading side by side, and then writing what came of it, is sound.
        earlier = [write.table for write in unsafe.writes if write.order < self.order]
        tables = earlier + [table for table, _ in unsafe.unflushed]
        return any(table and table.lower() == self.what for table in tables)


@dataclass(eq=False)
class _Handover:
    enqueue: ObservedEnqueue
    journal: GuardJournal
    chains: dict[Transaction, list[Level]]
    """The application's transactions that the work may still get ahead of."""
    borrowers: list[tuple[ref[Loan], ref[Any] | None]] = field(default_factory=list)
    """The work's loan and runner, and those of the work that it hands on."""
    acts: dict[tuple[Transaction, str, bool], _Act] = field(default_factory=dict)
    can_be_judged = False
    """Its unit has ended, so all the transaction's writes are known."""

    @property
    def is_about(self) -> bool:
        return bool(self.chains) and any(
            loan() and not (runner and work_shapes.has_finished(runner()))
            for loan, runner in self.borrowers
        )


class _BackgroundStart:
    """The transactions that were open when a request's background tasks started."""

    def __init__(self, unit: Unit) -> None:
        self.transactions: set[Transaction] = set()


def _running() -> _Handover | None:
    loan = context.followed_loan()
    # A job that the work runs eagerly, or a request that it serves, is judged by itself.
    return loan.follower if loan and units.entered() in (None, loan.unit) else None


class _Handovers(stream.Listener):
    def __init__(self, watcher: GuardWatcher) -> None:
        self._watcher, self._project = watcher, watcher.project
        self._followed: list[_Handover] = []
        self._hearing = ExitStack()
        self._lock = threading.RLock()
        self._names_add_task = any(name.endswith(_ADD_TASK) for name in watcher.settings.enqueue)

    def on_handover(self, loan: Loan, work: Work) -> None:
        with or_blind_spot(_FAILED):
            if work.asked_at is not None and self._names_add_task:
                if unit := units.current():
                    unit.state(_BackgroundStart).transactions.update(loan.transactions)
                return
            outer = _running()
            if not outer and all(t.level.origin.test_case for t in loan.transactions):
                return
            if in_progress() or not work_shapes.is_applications(work, self._project):
                return
            with self._lock:
                if handover := (outer if outer and outer.chains else self._begin(work)):
                    loan.follower = handover
                    runner = None if work.runner is None else ref(work.runner)
                    handover.borrowers.append((ref(loan), runner))

    def _begin(self, work: Work) -> _Handover | None:
        if (journal := self._watcher.journal()) is None:
            return None
        name = work_shapes.name_of(work)
        enqueue = self._watcher.observed(
            Publication(work.way, name, work.args, category="handover")
        )
        enqueue.stack = work.asked_at or enqueue.stack
        chains = {c[0].transaction: c for c in enqueue.chains if journal.application_level(c)}
        if not chains:
            return None
        handover = _Handover(enqueue, journal, chains)
        # From now on the journal keeps the text of its writes, as it does after an enqueue.
        journal.is_exposed = True
        for transaction in chains:
            _note_its_end(handover, transaction)
        if not self._followed:
            self._hearing.enter_context(stream.listening(_Acts(self)))
        self._followed.append(handover)
        return handover

    def note(self, handover: _Handover, transaction: Transaction, what: str, read: bool) -> None:
        # Of several reads in the transaction, the last has the most writes before it.
        if (known := handover.acts.get((transaction, what, read))) and (known.was_late or not read):
            return
        stack = stacks.capture()
        if work_shapes.is_deferred(stack):
            return
        with self._lock:
            handover.acts[transaction, what, read] = _Act(what, read, stack, transaction.ended)
            if handover.can_be_judged:
                self._judge(handover)

    def on_journal(self, journal: GuardJournal) -> None:
        """A unit has ended, and is about to be judged."""
        if self._names_add_task:
            _time_by_their_start(journal)
        if not self._followed:
            return
        with self._lock, or_blind_spot(_FAILED):
            for handover in self._followed:
                if handover.journal is journal:
                    handover.can_be_judged = True
                    self._judge(handover)
            self._followed = [h for h in self._followed if h.is_about or not h.can_be_judged]
            if not self._followed:
                self.stop()

    def stop(self) -> None:
        self._hearing.close()

    def _judge(self, handover: _Handover) -> None:
        for transaction, chain in list(handover.chains.items()):
            enqueue = replace(handover.enqueue, chains=[chain], skipped=None)
            if (unsafe := judging.judge(enqueue, handover.journal, self._project)) is None:
                handover.chains.pop(transaction, None)
                continue
            for (at, *_), act in list(handover.acts.items()):
                if at is not transaction or not act.depends_on(unsafe):
                    continue
                if act.was_late and work_shapes.waits_first(act.stack, enqueue, self._project):
                    self._name_as_unknown(enqueue)
                    continue
                handover.chains.clear()
                self._report(enqueue, handover.journal, act)
                return

    def _name_as_unknown(self, enqueue: ObservedEnqueue) -> None:
        if call := self._project.own_call(enqueue.stack):
            self._watcher.on_blind_spot(
                f"{self._project.place(call)} hands work over before the commit. The work waits "
                "for something, and racekit cannot tell whether that is the commit."
            )

    def _report(self, enqueue: ObservedEnqueue, journal: GuardJournal, act: _Act) -> None:
        call = self._project.own_call(act.stack)
        where = f" at {self._project.place(call)}" if call else ""
        did = f"reads {act.what} on another connection" if act.is_read else f"publishes {act.what}"
        note = f"The work that is handed over here {did}{where}."
        if act.was_late:
            note += " This time the transaction had ended by then, but nothing makes it wait."
        enqueue.note = note
        # The unit's own enqueues and callbacks have their turn, or have had it.
        alone = copy(journal)
        alone.enqueues, alone.registrations, alone.outstanding = [enqueue], [], []
        for count in self._watcher.enqueue_listeners:
            count(alone, enqueue)
        for judge in self._watcher.journal_listeners:
            if judge != self.on_journal:
                judge(alone)


class _Acts(stream.Listener):
    """Hearing every statement is costly, so this listens only while followed work is about."""

    def __init__(self, handovers: _Handovers) -> None:
        self._note = handovers.note

    def before_statement(self, statement: Statement) -> None:
        if (handover := _running()) is None or in_progress():
            return
        link = statement.link
        with or_blind_spot(_FAILED):
            for transaction in list(handover.chains):
                if transaction.link not in (link, link.session):
                    for table in tables_read(statement.sql, link.dialect):
                        self._note(handover, transaction, table, True)

    def on_postponed(self) -> None:
        if loan := context.followed_loan():
            loan.asked_to_wait = False

    def after_publish(self, publication: Publication) -> None:
        if (loan := context.followed_loan()) is None or (handover := _running()) is None:
            return
        waited, loan.asked_to_wait = loan.asked_to_wait, False
        if waited or publication.postponed:
            return
        with or_blind_spot(_FAILED):
            owned = context.open_transactions()
            for transaction in list(handover.chains):
                if transaction in owned:
                    # A task shares its parent's transactions, so the enqueue itself is judged.
                    handover.chains.pop(transaction, None)
                elif not _is_stored_on(publication, transaction.link):
                    self._note(handover, transaction, publication.job, False)


def _is_stored_on(publication: Publication, link: Link) -> bool:
    return link in publication.carriers or bool(
        publication.would_use and publication.would_use(link)
    )


def _note_its_end(handover: _Handover, transaction: Transaction) -> None:
    weak = ref(handover)

    def follow(kind: EventKind, savepoint: str | None) -> None:
        if kind not in _ENDINGS or (handover := weak()) is None:
            return
        if _running() is not handover:
            handover.journal.endings.setdefault(transaction.root, stacks.capture())
        elif not any(at is transaction for at, *_ in list(handover.acts)):
            # The work was given the connection and commits for itself, so the rest comes after.
            handover.chains.pop(transaction, None)

    transaction.followers += (follow,)


def _time_by_their_start(journal: GuardJournal) -> None:
    """Where `add_task` is named as an enqueue function, its job is published when it starts."""
    if journal.unit.kind != "request":
        return
    start = journal.unit.state_so_far(_BackgroundStart)
    for enqueue in journal.enqueues:
        if enqueue.publication.library.endswith(_ADD_TASK):
            still_open = start.transactions if start else ()
            enqueue.chains = [c for c in enqueue.chains if c[0].transaction in still_open]


@contextmanager
def following(watcher: GuardWatcher) -> Iterator[None]:
    handovers = _Handovers(watcher)
    watcher.journal_listeners.insert(0, handovers.on_journal)
    try:
        with stream.listening(handovers), registry.probing(registry.LOANS):
            yield
    finally:
        watcher.journal_listeners.remove(handovers.on_journal)
        handovers.stop()
