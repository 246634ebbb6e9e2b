"""Listens to the probes on the recorder's behalf, and lets no error of its own out."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from typing import Any, TypeVar, cast

from racekit.events import EventKind
from racekit.probes.hooks import CommitHook
from racekit.probes.links import Link, Statement
from racekit.probes.publications import Publication, in_progress
from racekit.probes.stream import Listener
from racekit.probes.units import Unit
from racekit.recorder.enqueues import Call, Enqueues, open_ledgers
from racekit.recorder.jobs import ending_of, entity_of
from racekit.recorder.ledger import Ledger
from racekit.recorder.limit import Limit
from racekit.recorder.log import Line, Log, this_thread, warn
from racekit.recorder.work import Work, current_work
from racekit.rule.judging import carriers_of
from racekit.rule.project import Project
from racekit.rule.settings import Settings

# Those that always lie between a probe and the look at the stack.
_OWN_FRAMES = 4
_BEGIN = EventKind.BEGIN

Method = TypeVar("Method", bound=Callable[..., None])


def _contained(method: Method) -> Method:
    failures: set[type] = set()

    @functools.wraps(method)
    def call(*args: Any) -> None:
        try:
            if not this_thread.logging:
                method(*args)
        except Exception as error:
            if type(error) not in failures:
                failures.add(type(error))
                warn(
                    f"racekit could not record an event: {type(error).__name__} in {call.__name__}"
                )

    return cast(Method, call)


class Recorder(Listener):
    needs_reads = False

    def __init__(self, log: Log, project: Project, settings: Settings, limit: Limit | None) -> None:
        self._log, self._project, self._settings, self._limit = log, project, settings, limit
        self._enqueues = Enqueues(log, project, settings, limit)
        self._calls: dict[Publication | None, Call] = {}

    @_contained
    def on_boundary(self, kind: EventKind, link: Link, savepoint: str | None) -> None:
        if (transaction := link.transaction) is None:
            return
        if (ledger := transaction.ledger) is None:
            origin = transaction.root.origin
            if kind is _BEGIN and not origin.test_case:
                known = origin.name or link.subordinate
                transaction.ledger = Ledger(
                    transaction, [] if known else self._project.stack_to_own_call(_OWN_FRAMES)
                )
        elif transaction.ended:
            ledger.end(kind, log_safe_jobs=self._limit is None)
        elif kind is EventKind.SAVEPOINT:
            ledger.savepoint(savepoint)
        else:
            ledger.leave(kind, savepoint)

    @_contained
    def on_write(self, statement: Statement, table: str | None) -> None:
        # What the enqueue call itself writes is the job's own row.
        if self._calls and in_progress():
            return
        work, link = current_work(), statement.link
        own = link.transaction
        above = own and link.session and link.session.transaction
        if len(work.wrote_in) < 2:
            whole = above or own
            work.wrote_in.add(whole.number if whole else 0)
        if own and own.ledger:
            own.ledger.wrote({"table": table}, work, statement)
        if above and above.ledger:
            above.ledger.wrote({"table": table}, work, statement)

    @_contained
    def before_publish(self, publication: Publication) -> None:
        if publication.category == "job" and not publication.mocked:
            work = current_work()
            for ledger in open_ledgers():
                for table, _ in ledger.transaction.link.unflushed():
                    ledger.staged({"table": table}, work)
            self._calls[publication] = Call()

    def after_statement(self, statement: Statement) -> None:
        if self._calls and (job := in_progress()) and (call := self._calls.get(job)):
            call.carriers.update(carriers_of(job, statement))

    def on_commit_hook(self, hook: CommitHook) -> None:
        if call := self._calls.get(in_progress()):
            call.hook = hook

    @_contained
    def after_publish(self, publication: Publication) -> None:
        if call := self._calls.pop(publication, None):
            # A project's own enqueue function that only registers a callback publishes nothing.
            postponed = call.hook and not call.hook.ran and not publication.parts
            if not (postponed or publication.postponed):
                self._enqueues.add(publication, call)

    @_contained
    def on_start(self, unit: Unit) -> None:
        if unit.job and not self._limit:
            work = current_work()
            work.entity = entity_of(unit.job, self._settings.entities)
            self._tell(EventKind.START, work)

    @_contained
    def on_finish(self, unit: Unit) -> None:
        if self._limit:
            self._limit.tick()
        elif work := unit.work:
            for ledger in open_ledgers() if work.has_enqueued else ():
                ledger.release_held(work)
            if unit.job:
                self._tell(EventKind.FINISH, work, **ending_of(unit.job, unit.error))

    @_contained
    def observe(
        self, entity: str | None, state: str | None, written: bool, skipped: str | None
    ) -> None:
        work = current_work()
        fields = {"entity": entity or work.entity, "state": state}
        if written and (ledgers := open_ledgers()):
            writing = [ledger for ledger in ledgers if ledger.has_written(work)]
            for ledger in writing or ledgers[-1:]:
                ledger.wrote(fields, work, None)
        elif written:
            self._tell(EventKind.WRITE, work, **fields)
        elif state is not None or skipped is None:
            self._tell(EventKind.OBSERVED, work, **fields)
        if skipped is not None:
            self._tell(EventKind.SKIP, work, entity=fields["entity"], detail=skipped)

    @_contained
    def close(self) -> None:
        if self._limit:
            self._limit.report()

    def _tell(self, kind: EventKind, work: Work, **fields: object) -> None:
        if self._limit:
            return
        known: dict[str, object] = {"actor": work.name, "entity": work.entity}
        if (unit := work.unit) and (job := unit.job):
            known |= {"job": job.job, "job_id": job.job_id, "attempt": unit.attempt}
        self._log.write(Line(kind, time.time(), known | fields))
