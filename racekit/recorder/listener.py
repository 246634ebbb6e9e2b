"""Logs each enqueue in the transaction that the rule judges it by, and each job's run."""

from __future__ import annotations

from contextlib import ExitStack
from time import time

from racekit.events import EventKind, Site
from racekit.probes import context, outside, registry, stream
from racekit.probes.links import Statement
from racekit.probes.publications import Publication, in_progress
from racekit.probes.stacks import Stack
from racekit.probes.transactions import numbers
from racekit.probes.units import Unit
from racekit.recorder.job_runs import JobRuns
from racekit.recorder.jobs import ending_of, entity_of, single_jobs
from racekit.recorder.journal import DeclaredWrite, RecorderJournal, current_journal
from racekit.recorder.limit import Limit
from racekit.recorder.log import Line, Log, contained, is_logging, warn_once
from racekit.recorder.row_keys import Row, rows_for
from racekit.recorder.transactions import LoggedTransaction, PendingEnqueue
from racekit.rule import rows
from racekit.rule.call_paths import CallPath, calls_in, function_and_caller
from racekit.rule.journal import ObservedEnqueue, Write
from racekit.rule.judging import Exposure, exposures
from racekit.rule.openers import opener_at
from racekit.rule.project import Project
from racekit.rule.settings import Settings
from racekit.rule.watcher import Watcher

# Every later write is checked against each job that precedes the first, so their number is bounded.
_MOST_WAITING = 16


class Recorder(Watcher):
    def __init__(self, log: Log, project: Project, settings: Settings, limit: Limit | None) -> None:
        """With a limit, only unsafe enqueues are logged."""
        super().__init__(project, settings)
        self._log, self._limit = log, limit
        self._job_runs, self._for_jobs = JobRuns(self._tell), ExitStack()

    def on_write(self, statement: Statement, table: str | None) -> None:
        # What an enqueue call writes is the job's own row.
        if is_logging() or (self.publishing and in_progress()):
            return
        # This runs for every write, so it does without the cost of `contained`.
        try:
            journal = current_journal()
            write = Write(next(numbers), statement.link, statement.levels, table, time())
            journal.keep(write, table)
            if write.levels:
                made = rows.keys_made(statement)
                journal.recent.append((write, statement.sql, statement.params, made))
            if journal.logged:
                write.sql, write.params = statement.sql, statement.params
                self._log_later_write(write, journal)
                write.sql, write.params = "", None
                self._log_later_rows(journal)
        except Exception as error:
            warn_once(error, "on_write")

    @contained
    def before_publish(self, publication: Publication) -> None:
        if publication.category == "job" and not publication.mocked:
            super().before_publish(publication)

    @contained
    def on_enqueue(self, enqueue: ObservedEnqueue) -> None:
        journal = current_journal()
        exposed = [e for e in exposures(enqueue, journal, self.project) if not e.level.closed]
        jobs = single_jobs(enqueue.publication)
        if self._limit and not exposed:
            self._limit.pass_safe(len(jobs))
        if (self._limit and not exposed) or not jobs:
            return
        calls = calls_in(enqueue.stack, journal.unit, self.project)
        pending = PendingEnqueue(self._lines(enqueue, calls, journal), self._limit, jobs)
        if self._limit:
            exposed = [each for each in exposed if not self._is_allowed(each, calls)]
        elif not exposed:
            for line in pending.lines:
                self._log.write(line)
        if writing := next((each for each in exposed if each.writes() or each.unflushed()), None):
            self._log_after_a_write(pending, writing, calls, journal)
        elif exposed:
            self._log_before_any_write(pending, exposed, calls, journal)

    @contained
    def on_start(self, unit: Unit) -> None:
        if unit.job and not self._limit:
            self._on_first_job()
            journal = unit.state(RecorderJournal)
            journal.entity = entity_of(unit.job, self.settings.entities)
            self._tell(EventKind.START, journal)

    @contained
    def on_finish(self, unit: Unit) -> None:
        if self._limit:
            self._limit.tick()
        elif journal := unit.state_so_far(RecorderJournal):
            # It has left these open, and may never write in them.
            for logged in journal.still_logged():
                if logged.is_open:
                    logged.release()
            if unit.job:
                self._tell(EventKind.FINISH, journal, **ending_of(unit.job, unit.error))

    @contained
    def observe(
        self, entity: str | None, state: str | None, written: bool, skipped: str | None
    ) -> None:
        journal = current_journal()
        entity = entity or journal.entity
        if written:
            self._declare_write(entity, state, journal)
        elif state is not None or skipped is None:
            self._tell(EventKind.OBSERVED, journal, entity=entity, state=state)
        if skipped is not None:
            self._tell(EventKind.SKIP, journal, entity=entity, detail=skipped)

    @contained
    def close(self) -> None:
        if self._limit:
            self._limit.report()
        self._for_jobs.close()

    def _on_first_job(self) -> None:
        """A process that runs no job does not pay for hearing every statement."""
        if self._job_runs not in stream.listeners:
            self._for_jobs.enter_context(stream.listening(self._job_runs))
            self._for_jobs.enter_context(registry.probing(outside.mentions_of_mail_and_http()))

    def _declare_write(
        self, entity: str | None, state: str | None, journal: RecorderJournal
    ) -> None:
        levels = [t.level for t in context.open_transactions() if not t.link.subordinate]
        levels = [level for level in levels if not journal.is_wrapper(level)]
        if not levels:
            self._tell(EventKind.WRITE, journal, entity=entity, state=state)
        # It belongs to the transactions that have written, or else to the newest.
        for level in [at for at in levels if at.transaction.has_written] or levels[-1:]:
            link = level.transaction.link
            write = DeclaredWrite(next(numbers), link, (level,), None, time())
            write.entity, write.state = entity, state
            journal.keep(write, (entity, state))
            self._log_later_write(write, journal)

    def _log_later_write(self, write: Write, journal: RecorderJournal) -> None:
        for logged in journal.still_logged():
            chain = write.chain_in(logged.transaction)
            if not (chain and logged.is_open):
                continue
            if (
                logged.has_writes
                or isinstance(write, DeclaredWrite)
                or logged.exposure.counts(write)
            ):
                logged.write(chain[-1], _line_of(write))
                logged.release()
            else:
                logged.is_whole = False

    def _log_later_rows(self, journal: RecorderJournal) -> None:
        """The rows of the latest write, for the jobs that were published before it."""
        waiting = [
            logged for logged in journal.logged if logged.has_writes and not logged.rows_told
        ]
        written = journal.rows_written(latest_only=True) if waiting else {}
        for logged in waiting:
            self._tell_rows(logged, logged.first.jobs, written)

    def _tell_rows(
        self, logged: LoggedTransaction, jobs: list[Publication], written: dict[Row, Write]
    ) -> None:
        for job in jobs:
            for row in rows_for(job, list(written)):
                write = written[row]
                if chain := write.chain_in(logged.transaction):
                    logged.write(chain[-1], _line_of(write))
                    logged.rows_told = True

    def _log_after_a_write(
        self, pending: PendingEnqueue, exposure: Exposure, calls: Stack, journal: RecorderJournal
    ) -> None:
        if not (lines := pending.admitted()):
            return
        transaction = exposure.level.transaction
        own = (each for each in journal.still_logged() if each.transaction is transaction)
        logged = next((each for each in own if each.is_whole and each.has_writes), None)
        logged = logged or self._begin(exposure, pending, calls, journal, held=False)
        for table, _ in exposure.unflushed():
            line = Line(EventKind.WRITE, exposure.enqueue.time, {"table": table})
            logged.write(transaction.level, line)
        self._tell_rows(logged, pending.jobs[: len(lines)], journal.rows_written())
        logged.tell_in(transaction.level, lines)

    def _log_before_any_write(
        self,
        pending: PendingEnqueue,
        exposed: list[Exposure],
        calls: Stack,
        journal: RecorderJournal,
    ) -> None:
        oldest = exposed[0].level.transaction
        waiting = [
            t for t in journal.still_logged() if t.transaction is oldest and not t.has_writes
        ]
        if len(waiting) < _MOST_WAITING:
            # Only a write will show whether it is unsafe, and which transaction makes it so.
            held = self._limit is not None or len(exposed) > 1
            for exposure in exposed:
                logged = self._begin(exposure, pending, calls, journal, held=held)
                logged.tell_in(logged.transaction.level, pending.lines)
        elif self._limit:
            waiting[-1].first.unlogged += len(pending.lines)
        else:
            waiting[-1].release()
            waiting[-1].tell_in(oldest.level, pending.lines)

    def _begin(
        self,
        exposure: Exposure,
        pending: PendingEnqueue,
        calls: Stack,
        journal: RecorderJournal,
        *,
        held: bool,
    ) -> LoggedTransaction:
        """Tell the transaction so far, with the times at which things really happened."""
        fields: dict[str, object] = {"actor": journal.actor}
        if calls:
            place, words, _ = opener_at(exposure.level, self.project, calls)
            fields |= {"site": Site(place.file, place.line), "detail": words}
        journal.logged.append(logged := LoggedTransaction(self._log, exposure, pending, held=held))
        logged.begin(fields)
        for write in exposure.writes():
            logged.write(write.chain_in(logged.transaction)[-1], _line_of(write))
        return logged

    def _lines(
        self, enqueue: ObservedEnqueue, calls: Stack, journal: RecorderJournal
    ) -> list[Line]:
        kind, shared = EventKind.PUBLISHED, dict[str, object](actor=journal.actor)
        if calls:
            place = self.project.place(calls[0])
            shared["site"] = Site(place.file, place.line)
        if (error := enqueue.publication.error) is not None:
            kind = EventKind.ENQUEUE_REQUESTED
            shared |= {"outcome": "raised", "detail": type(error).__qualname__}
        lines, written = [], list(journal.rows_written())
        for job in single_jobs(enqueue.publication):
            named = (row.entity for row in rows_for(job, written))
            entity = entity_of(job, self.settings.entities) or next(named, None)
            own = {"job": job.job, "job_id": job.job_id, "entity": entity}
            lines.append(Line(kind, enqueue.time, shared | own))
        return lines

    def _is_allowed(self, exposure: Exposure, calls: Stack) -> bool:
        enqueue = exposure.enqueue
        allowed = (*enqueue.allowances, *self.settings.allow)
        if not allowed or not calls:
            return False
        function, caller = function_and_caller(calls, self.project)
        opener = opener_at(exposure.level, self.project, calls)
        path = CallPath(enqueue.publication.job, function, caller, opener.name)
        return any(allowance.covers(path) for allowance in allowed)

    def _tell(self, kind: EventKind, journal: RecorderJournal, **fields: object) -> None:
        if self._limit:
            return
        known: dict[str, object] = {"actor": journal.actor, "entity": journal.entity}
        if (unit := journal.unit) and (job := unit.job):
            known |= {"job": job.job, "job_id": job.job_id, "attempt": unit.attempt}
        self._log.write(Line(kind, time(), known | fields))


def _line_of(write: Write) -> Line:
    if isinstance(write, DeclaredWrite):
        return Line(
            EventKind.WRITE,
            write.time,
            {"table": write.table, "entity": write.entity, "state": write.state},
        )
    return Line(EventKind.WRITE, write.time, {"table": write.table})
