"""Risky shapes that were not seen going wrong. They never fail a test."""

from __future__ import annotations

from collections.abc import Iterator

from racekit.guard import callbacks
from racekit.guard.journal import GuardJournal, Registration
from racekit.guard.results import Advice
from racekit.probes.stacks import Stack
from racekit.rule import django_shapes, rows
from racekit.rule.journal import ObservedEnqueue
from racekit.rule.judging import is_deferred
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
        if (
            write.order > enqueue.order
            and write.call == enqueue.call
            and rows.names_row(write, publication)
            and not rows.stores_only_job_id(write, publication, inserts_too=True)
        ):
            call = project.own_call(write.stack)
            where = f" at {project.place(call)}" if call else ""
            yield from _at(
                enqueue.stack,
                project,
                "write-after-enqueue",
                f"{publication.job} is published, and its row in {write.table} is then written"
                f"{where}. The job can run before that write: enqueue after it.",
            )
            return


def about_callbacks(journal: GuardJournal, project: Project) -> Iterator[Advice]:
    for enqueue in journal.held_by_wrapper:
        yield from _about_later_writes(enqueue, journal, project)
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
        "A commit callback was registered and never ran, so what it enqueues was not seen. "
        "Wrap the call in captureOnCommitCallbacks(execute=True), or use real commits.",
    )


def never_ran(registration: Registration, journal: GuardJournal) -> bool:
    hook, level = registration.hook, registration.level
    by_hand = hook.captured and any(s.order > registration.order for s in journal.enqueues)
    return not (hook.ran or by_hand) and level is not None and not level.undone


def _at(stack: Stack, project: Project, rule: str, message: str) -> Iterator[Advice]:
    if call := project.own_call(stack):
        yield Advice(rule, project.place(call), message)
