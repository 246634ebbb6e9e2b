"""Turns an unsafe enqueue into a finding that a developer can act on."""

from __future__ import annotations

import inspect
from collections.abc import Iterator

from racekit.durations import spelled
from racekit.findings import Certainty, Kind
from racekit.guard.remedies import remedy
from racekit.guard.results import GuardEvidence, GuardFinding, guard_finding
from racekit.probes.stacks import Stack
from racekit.rule.call_paths import CallPath, calls_in, function_and_caller
from racekit.rule.journal import Journal, ObservedEnqueue
from racekit.rule.judging import UnsafeEnqueue
from racekit.rule.openers import opener_of
from racekit.rule.project import Project

_CALLS_SHOWN = 8


def calls_of(enqueue: ObservedEnqueue, journal: Journal, project: Project) -> Stack:
    return calls_in(enqueue.stack, journal.unit, project)


def explain(unsafe: UnsafeEnqueue, journal: Journal, project: Project) -> GuardFinding:
    publication = unsafe.enqueue.publication
    calls = calls_of(unsafe.enqueue, journal, project)
    opener = opener_of(unsafe, project, calls)
    tables = [write.table or "(a procedure's)" for write in unsafe.writes]
    evidence = GuardEvidence(
        path=CallPath(publication.job, *function_and_caller(calls, project), opener.name),
        library=publication.library + (", mocked" if publication.mocked else ""),
        calls=[project.place(call) for call in calls[:_CALLS_SHOWN]],
        opener=opener.place,
        opened_by=opener.words,
        tables=list(dict.fromkeys(tables + [table for table, _ in unsafe.unflushed])),
        is_job=publication.category == "job",
        notes=list(_notes(unsafe, journal, project)),
        **remedy(unsafe, calls, journal, project)._asdict(),
    )
    certainty = Certainty.PROVEN if unsafe.level else Certainty.LIKELY
    return guard_finding(unsafe.kind, certainty, evidence)


def _notes(unsafe: UnsafeEnqueue, journal: Journal, project: Project) -> Iterator[str]:
    enqueue, level, link = unsafe.enqueue, unsafe.level, unsafe.link
    publication = enqueue.publication
    if unsafe.kind is Kind.PHANTOM:
        whole = level is not None and level.rolled_back
        undone = "The transaction" if whole else "A savepoint around the enqueue"
        left = (
            "the job stayed in the queue" if publication.category == "job" else "it had been sent"
        )
        yield f"{undone} then rolled back, and {left}."
    if enqueue.called_not_passed:
        yield "The enqueue was called, not passed: on_commit got its result. Pass a function."
    if enqueue.hook_alias or any(code.co_name == "on_commit" for code, _ in enqueue.stack):
        yield (
            "on_commit runs its callback at once when its own alias has no transaction. The "
            f'writes are on another: pass using="{link.alias}".'
        )
    if publication.delayed:
        length = f" of {spelled(delay)}" if (delay := publication.delay) and delay > 0 else ""
        yield f"It has a countdown or ETA{length}, but time is not a commit signal."
    if (
        publication.stored_by
        and not publication.stand_in
        and (publication.carriers or publication.stored_by == "statement")
    ):
        yield "The queue is a table, but its INSERT does not share this transaction's connection."
    if publication.stand_in and publication.stored_by:
        yield "A test backend took the job. If production stores it on this connection, allow it."
    yield from _about_inner_block(unsafe, project)
    earlier = [write for write in unsafe.writes if write.order < enqueue.order]
    if unsafe.unflushed:
        changes = ", ".join(dict.fromkeys(words for _, words in unsafe.unflushed))
        yield f"The session held {changes}, pending and not yet flushed."
    elif not earlier:
        write = unsafe.writes[0]
        call = project.own_call(write.stack)
        where = f" at {project.place(call)}" if call else ""
        yield f"The write to {write.table} followed the enqueue{where}, in the same transaction."
    if earlier and not link.physical:
        yield "A flush is not a commit: no other connection can see these writes yet."
    if level:
        yield from _about_ending(journal.endings.get(level, []), project)


def _about_inner_block(unsafe: UnsafeEnqueue, project: Project) -> Iterator[str]:
    """Notes for an enqueue after an inner block, whose end looks like a commit and is none."""
    block = unsafe.enqueue.ended_block
    if block is None or unsafe.level not in block.chain()[:-1] or block.rolled_back:
        return
    if any(
        code.co_name == "commit" and "orm" in code.co_filename for code, _ in unsafe.enqueue.stack
    ):
        yield "after_commit fired here for the release of a savepoint, which commits nothing."
    if call := project.own_call(block.stack):
        place = project.place(call)
        line = project.source_line(place.file, place.line)
        if any(word in line for word in ("atomic", "transaction", "begin", "savepoint")) or (
            block.origin.decorated
        ):
            yield (
                f"The inner block at {place} had ended, but it was only a savepoint and "
                "committed nothing."
            )


def _about_ending(stack: Stack, project: Project) -> Iterator[str]:
    """A note if a FastAPI dependency ended the transaction, in the code after its `yield`."""
    generators = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
    in_fastapi = any("fastapi" in code.co_filename for code, _ in stack)
    if in_fastapi and (call := project.own_call(stack)) and call[0].co_flags & generators:
        place = project.place(call)
        yield (
            f"The dependency {place.function} ends the transaction at {place}, after the "
            "endpoint and its background tasks have run."
        )
