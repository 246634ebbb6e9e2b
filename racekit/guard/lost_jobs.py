"""Jobs that deferral itself gets wrong: one is dropped, or one goes out for an undone row."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from racekit.findings import Certainty, Kind
from racekit.guard.journal import GuardJournal, Registration
from racekit.guard.results import GuardEvidence, GuardFinding, guard_finding
from racekit.probes.callbacks import await_all, run_all
from racekit.probes.publications import Publication
from racekit.probes.stacks import Stack
from racekit.probes.transactions import Level
from racekit.rule import rows
from racekit.rule.call_paths import CallPath, calls_in, function_and_caller
from racekit.rule.job_code import JobCode
from racekit.rule.journal import ObservedEnqueue, Write
from racekit.rule.openers import opener_at
from racekit.rule.project import Project, source_of
from racekit.wording import AFTER_COMMIT_LEAVES_OPEN

_INSERT = re.compile(r"\s*insert\b", re.IGNORECASE)
_SHORTEST_TEXT_KEY = 3
_DJANGOS_RUNNERS = {"on_commit", "run_and_clear_commit_hooks", "captureOnCommitCallbacks"}


def dropped(
    registration: Registration, journal: GuardJournal, project: Project
) -> GuardFinding | None:
    """A commit callback that would have enqueued, and never will, though its write committed."""
    block, level, hook = registration.block, registration.level, registration.hook
    if block is None or level is None or not (hook.dropped_by or level.undone):
        return None
    if (job := registration.job) is None:
        return None
    calls = calls_in(registration.stack, journal.unit, project)
    if hook.dropped_by:
        if not (writes := journal.writes_in(block)):
            return None
        note = (
            f"The transaction committed. An earlier commit callback then raised {hook.dropped_by}, "
            "and Django dropped this one."
        )
        fix = (
            "# Keep one callback's error from stopping the next:\n"
            "transaction.on_commit(earlier_callback, robust=True)"
        )
        return _finding(Kind.LOST, Certainty.PROVEN, job, calls, block, writes, note, fix, project)
    # The rollback rightly drops a job for the rows that it undid, so ask which rows this is for.
    code, alias = JobCode(job, project), hook.link.alias
    earlier = [write for write in journal.writes if write.order < registration.order]
    elsewhere = [
        write
        for write in earlier
        if write.link.alias not in (alias, None) and not write.undone and code.uses(write.table)
    ]
    if not elsewhere or any(write.undone and code.uses(write.table) for write in earlier):
        return None
    other = elsewhere[-1].link.alias
    note = (
        f'The write committed on "{other}". But the callback waited for "{alias}", where an '
        "unrelated transaction rolled back and dropped it."
    )
    fix = (
        f'# Wait for the database that holds the row:\ntransaction.on_commit(..., using="{other}")'
    )
    return _finding(Kind.LOST, Certainty.LIKELY, job, calls, block, elsewhere, note, fix, project)


def for_an_undone_row(
    enqueue: ObservedEnqueue, journal: GuardJournal, project: Project
) -> GuardFinding | None:
    """A home-made list of deferred jobs that outlived a rollback, and was sent later."""
    job, calls = enqueue.publication, calls_in(enqueue.stack, journal.unit, project)
    if not calls or enqueue.refused or _is_sent_on_purpose(enqueue, calls):
        return None
    earlier = [(write, key) for write, key in journal.rows if write.order < enqueue.order]
    standing = {value for write, key in earlier if not write.undone for value in _keys(write, key)}
    wanted = {rows.spelling(value) for _, value in rows.arguments(job)} - standing
    for write, key in earlier:
        if not (write.undone and _INSERT.match(write.sql) and wanted & _keys(write, key)):
            continue
        block = journal.application_level(write.levels[-1].chain())
        if block and JobCode(job, project).uses(write.table):
            note = (
                f"Its row in {write.table} had been rolled back. The job was kept in a list that "
                "the rollback did not clear, and went out later."
            )
            fix = (
                "# Clear the list on every rollback, or have racekit keep it:\n"
                "racekit.after_commit(enqueue, ...)"
            )
            certainty = Certainty.LIKELY
            return _finding(Kind.PHANTOM, certainty, job, calls, block, [write], note, fix, project)
    return None


def _is_sent_on_purpose(enqueue: ObservedEnqueue, calls: Stack) -> bool:
    """By a real commit callback, or by a call that names the job, as a retry would."""
    for code, _ in enqueue.stack:
        if code.co_name in _DJANGOS_RUNNERS or code in (run_all.__code__, await_all.__code__):
            return True
    short = enqueue.publication.job.rpartition(".")[2]
    # A lambda that names the job is how such a list holds it.
    return any(short in source_of(call) for call in calls if call[0].co_name != "<lambda>")


def _keys(write: Write, made: Sequence[object]) -> set[str]:
    """A small number is a key only if the database made it, or if it stands where a key does."""

    def candidates() -> Iterator[object]:
        yield from made
        yield from rows.given_key(write)
        for value in rows.values_in(write.params):
            if not isinstance(value, int | float) and len(str(value)) >= _SHORTEST_TEXT_KEY:
                yield value

    return {rows.spelling(value) for value in candidates() if value is not None}


def _finding(
    kind: Kind,
    certainty: Certainty,
    job: Publication,
    calls: Stack,
    block: Level,
    writes: list[Write],
    note: str,
    fix: str,
    project: Project,
) -> GuardFinding:
    opener = opener_at(block, project, calls)
    evidence = GuardEvidence(
        path=CallPath(job.job, *function_and_caller(calls, project), opener.name),
        library=job.library,
        calls=[project.place(call) for call in calls],
        opener=opener.place,
        opened_by=opener.words,
        tables=list(dict.fromkeys(write.table or "(a procedure's)" for write in writes)),
        notes=[note],
        fix=fix,
        leaves_open=AFTER_COMMIT_LEAVES_OPEN,
    )
    return guard_finding(kind, certainty, evidence)
