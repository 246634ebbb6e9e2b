"""Logs an enqueue in the transaction that the rule would judge it by."""

from __future__ import annotations

import time
from dataclasses import dataclass, field

from racekit.events import EventKind, Site
from racekit.probes import context, stacks
from racekit.probes.hooks import CommitHook
from racekit.probes.links import Link
from racekit.probes.publications import Publication
from racekit.probes.stacks import Stack
from racekit.recorder.accounts import Account, Enqueue
from racekit.recorder.jobs import entity_of, single_jobs
from racekit.recorder.ledger import Ledger
from racekit.recorder.limit import Limit
from racekit.recorder.log import Line, Log
from racekit.recorder.work import current_work
from racekit.rule.allowing import allowances
from racekit.rule.call_paths import CallPath, calls_in, function_and_caller
from racekit.rule.judging import commits_with
from racekit.rule.openers import Opener, opener_at
from racekit.rule.project import Project
from racekit.rule.settings import Settings

# Every later write is checked against each of these, so their number is bounded.
_MOST_WAITING = 16


@dataclass
class Call:
    """An enqueue call that has not returned yet."""

    # From before the push, so that no job seems to start before it was published.
    time: float = field(default_factory=lambda: time.time())
    carriers: set[Link] = field(default_factory=set)
    hook: CommitHook | None = None


def open_ledgers() -> list[Ledger]:
    return [t.ledger for t in context.open_transactions() if t.ledger and not t.link.subordinate]


class Enqueues:
    def __init__(self, log: Log, project: Project, settings: Settings, limit: Limit | None) -> None:
        self._log, self._project, self._settings, self._limit = log, project, settings, limit

    def add(self, publication: Publication, call: Call) -> None:
        ledgers = [
            ledger
            for ledger in open_ledgers()
            if not commits_with(publication, call.carriers, ledger.transaction.link)
        ]
        if (self._limit and not ledgers) or not single_jobs(publication):
            return
        work = current_work()
        work.has_enqueued = True
        calls = calls_in(stacks.capture(), work.unit, self._project)
        lines = self._lines(publication, call.time, calls, work.name)
        enqueue = Enqueue(publication, work, frozenset(work.wrote_in), lines, self._limit)
        if self._limit:
            ledgers = [at for at in ledgers if not self._is_allowed(publication, at, calls)]
        elif not ledgers:
            for line in lines:
                self._log.write(line)
        if writing := next((at for at in ledgers if at.has_written(work)), None):
            self._add_after_a_write(enqueue, writing, calls)
        elif ledgers:
            self._add_before_any_write(enqueue, ledgers, calls)

    def _add_after_a_write(self, enqueue: Enqueue, ledger: Ledger, calls: Stack) -> None:
        if lines := enqueue.admitted():
            own = ledger.accounts(enqueue.work)
            account = next((each for each in own if each.whole and each.has_writes), None)
            ledger.publish(account or self._open(ledger, enqueue, calls, held=False), lines)

    def _add_before_any_write(self, enqueue: Enqueue, ledgers: list[Ledger], calls: Stack) -> None:
        waiting = [
            account for account in ledgers[0].accounts(enqueue.work) if not account.has_writes
        ]
        if len(waiting) < _MOST_WAITING:
            # Only a write will show whether it is unsafe, and which transaction makes it so.
            held = self._limit is not None or len(ledgers) > 1
            for ledger in ledgers:
                ledger.publish(self._open(ledger, enqueue, calls, held=held), enqueue.lines)
        elif self._limit:
            waiting[-1].first.followers += len(enqueue.lines)
        else:
            waiting[-1].release()
            ledgers[0].publish(waiting[-1], enqueue.lines)

    def _open(self, ledger: Ledger, enqueue: Enqueue, calls: Stack, *, held: bool) -> Account:
        fields: dict[str, object] = {"actor": enqueue.work.name}
        if calls:
            place, words, _ = self._opener(ledger, calls)
            fields |= {"site": Site(place.file, place.line), "detail": words}
        return ledger.open_account(self._log, enqueue, fields, held=held)

    def _opener(self, ledger: Ledger, calls: Stack) -> Opener:
        return opener_at(ledger.transaction.root, ledger.stack, self._project, calls)

    def _lines(self, publication: Publication, when: float, calls: Stack, actor: str) -> list[Line]:
        kind, shared = EventKind.PUBLISHED, dict[str, object](actor=actor)
        for place in map(self._project.place, calls[:1]):
            shared["site"] = Site(place.file, place.line)
        if (error := publication.error) is not None:
            kind = EventKind.ENQUEUE_REQUESTED
            shared |= {"outcome": "raised", "detail": type(error).__qualname__}
        lines = []
        for job in single_jobs(publication):
            entity = entity_of(job, self._settings.entities)
            own = {"job": job.job, "job_id": job.job_id, "entity": entity}
            lines.append(Line(kind, when, shared | own))
        return lines

    def _is_allowed(self, publication: Publication, ledger: Ledger, calls: Stack) -> bool:
        allowed = (*allowances.get(), *self._settings.allow)
        if not allowed or not calls:
            return False
        function, caller = function_and_caller(calls, self._project)
        path = CallPath(publication.job, function, caller, self._opener(ledger, calls).name)
        return any(allowance.covers(path) for allowance in allowed)
