"""Risky shapes that were not seen going wrong. They never fail a test."""

from __future__ import annotations

import sys
from collections.abc import Iterator

from racekit.guard import callbacks
from racekit.guard.journal import GuardJournal, Registration
from racekit.guard.results import Advice
from racekit.probes.publications import Publication
from racekit.probes.stacks import Stack
from racekit.rule import django_shapes, rows
from racekit.rule.job_code import JobCode
from racekit.rule.journal import ObservedEnqueue, Write
from racekit.rule.judging import is_bookkeeping, is_deferred
from racekit.rule.project import Place, Project


def about_enqueue(
    enqueue: ObservedEnqueue, journal: GuardJournal, project: Project
) -> Iterator[Advice]:
    """For a publication that broke no rule."""
    publication = enqueue.publication
    if publication.category != "job":
        return
    in_transaction = any(
        (level := journal.application_level(chain)) and level.origin.explicit
        for chain in enqueue.chains
    )
    if in_transaction or enqueue.allowances:
        return
    stored_with_the_write = publication.carriers or publication.would_use
    from_signal = django_shapes.is_model_signal(enqueue.stack)
    if from_signal and not is_deferred(enqueue, project) and not stored_with_the_write:
        yield from _at(
            enqueue.stack,
            project,
            "signal-receiver",
            f"A model signal's receiver enqueues {publication.job} directly. No transaction was "
            "open here, but the admin's or any caller's would make it run early. Use on_commit.",
        )
    if journal.kept and not enqueue.refused:
        yield from about_replicas(publication, enqueue.stack, project)
    # What follows an enqueue that raised is the application cleaning up.
    if not enqueue.refused:
        yield from _about_later_writes(enqueue, journal, project)


def _about_later_writes(
    enqueue: ObservedEnqueue, journal: GuardJournal, project: Project
) -> Iterator[Advice]:
    publication = enqueue.publication
    # Where production has a transaction, these writes commit before a callback runs.
    if enqueue.skipped:
        return
    for write in journal.writes:
        if write.order < enqueue.order or write.call != enqueue.call:
            continue
        call = project.own_call(write.stack)
        where = f" at {project.place(call)}" if call else ""
        holds_the_id = rows.stores_only_job_id(write, publication, inserts_too=True)
        if not is_bookkeeping(write, publication, project, inserts_too=True):
            if holds_the_id or rows.names_row(write, publication):
                yield from _at(
                    enqueue.stack,
                    project,
                    "write-after-enqueue",
                    f"{publication.job} is published, and its row in {write.table} is then written"
                    f"{where}. The job can run before that write: enqueue after it.",
                )
                return
        elif _may_load_by_id(write, publication, project):
            yield from _at(
                enqueue.stack,
                project,
                "row-keyed-by-job-id",
                f"{publication.job} is published, and a row with its id is then added to "
                f"{write.table}{where}. If the job loads that row, choose the id first, commit, "
                "and then enqueue.",
            )
            return


def _may_load_by_id(write: Write, publication: Publication, project: Project) -> bool:
    """For a new row. The rule has already counted it if the job's code shows that it does."""
    code = JobCode(publication, project)
    is_new = write.sql.lstrip()[:6].lower() == "insert"
    return is_new and (code.reads_its_own_id or not code.is_known)


def about_replicas(job: Publication, stack: Stack, project: Project) -> Iterator[Advice]:
    """For a job that is published after its commit, which a replica may not have replayed yet."""
    if not (replicas := django_shapes.replica_aliases()):
        return
    code, router = JobCode(job, project), sys.modules["django.db"].router
    routed = {router.db_for_read(model) for model in code.models if hasattr(model, "_meta")}
    # A job that names the primary has been written with this in mind.
    if "default" not in code.names and (read := replicas & (code.names | routed)):
        yield from _at(
            stack,
            project,
            "replica-read",
            f'{job.job} waits for the commit, but reads from "{min(read)}", a replica that may '
            "not have that commit yet. Read the job's row from the primary.",
        )


def about_callbacks(journal: GuardJournal, project: Project) -> Iterator[Advice]:
    for enqueue in journal.held_by_wrapper:
        yield from _about_later_writes(enqueue, journal, project)
    for fragile, later in callbacks.ahead_of_an_enqueue(journal):
        yield from _at(
            fragile.stack,
            project,
            "fragile-callback",
            "If this commit callback raises, Django drops the later one that enqueues "
            f"{later.job}, though the write has committed. Pass robust=True, or register the "
            "enqueue first.",
        )
    for registration, name in callbacks.shared_loop_variables(journal):
        yield from _at(
            registration.stack,
            project,
            "loop-variable",
            f"Several commit callbacks close over the variable {name}, so each will see its last "
            "value. Bind it with functools.partial.",
        )
    for registration in journal.registrations:
        if registration.deleted and not (registration.level and registration.level.undone):
            yield from _at(
                registration.stack,
                project,
                "deleted-instance",
                f"This commit callback holds a {registration.deleted} that is deleted before it "
                "runs, so its primary key will be None. Capture the id instead.",
            )


def about_unrun(place: Place) -> Advice:
    return Advice(
        "callbacks-never-ran",
        place,
        "A commit callback never ran, and its code does not show what it enqueues. "
        "Wrap the call in captureOnCommitCallbacks(execute=True), or use real commits.",
    )


def never_ran(registration: Registration, journal: GuardJournal) -> bool:
    hook, level = registration.hook, registration.level
    by_hand = hook.captured and any(s.order > registration.order for s in journal.enqueues)
    return not (hook.ran or by_hand or hook.dropped_by) and level is not None and not level.undone


def _at(stack: Stack, project: Project, rule: str, message: str) -> Iterator[Advice]:
    if call := project.own_call(stack):
        yield Advice(rule, project.place(call), message)
