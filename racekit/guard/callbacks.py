"""Mistakes in commit callbacks, which put the enqueue in the right place and still go wrong."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import FunctionType
from typing import Any

from racekit.guard.journal import GuardJournal, Registration
from racekit.probes.callbacks import CommitHook
from racekit.probes.publications import Publication
from racekit.probes.stacks import Stack
from racekit.probes.transactions import Level


def register(hook: CommitHook, order: int, stack: Stack) -> Registration:
    cells = dict(_closure(hook.callback))
    held: list[Any] = []
    if isinstance(hook.callback, partial):
        held = [*hook.callback.args, *hook.callback.keywords.values()]
    elif isinstance(hook.callback, FunctionType) and {"pk", "id"} & set(
        hook.callback.__code__.co_names
    ):
        held = [value for _, value in cells.values()] + list(hook.callback.__defaults__ or ())
    models = sys.modules.get("django.db.models")
    saved = [x for x in held if models and isinstance(x, models.Model) and _key(x) is not None]
    return Registration(hook, order, stack, hook.link.level, cells, saved)


def check_instances(journal: GuardJournal, ended: Level) -> None:
    """Callbacks are due when the application's outermost level ends, wrapper or no wrapper."""
    if ended.parent and journal.application_level(ended.chain()) is not ended:
        return
    for registration in reversed(journal.registrations):
        if registration.order < ended.opened_at:
            break
        if registration.level and ended in registration.level.chain():
            gone = (x for x in registration.saved_instances if _key(x) is None)
            registration.deleted = next((type(x).__name__ for x in gone), None)
            registration.saved_instances = []


def shared_loop_variables(journal: GuardJournal) -> Iterator[tuple[Registration, str]]:
    """As in `for pk in ids: on_commit(lambda: job.delay(pk))`, where all see the last `pk`."""
    first_seen: dict[tuple[object, int, int], object] = {}
    for registration in journal.registrations:
        if not (outermost := registration.block):
            # With no transaction open, each callback ran before the variable changed.
            continue
        for name, (cell, value) in registration.cells.items():
            code = getattr(registration.hook.callback, "__code__", None)
            if first_seen.setdefault((code, id(cell), id(outermost)), value) is not value:
                yield registration, name


def ahead_of_an_enqueue(journal: GuardJournal) -> Iterator[tuple[Registration, Publication]]:
    """Each callback whose error would drop a later one that enqueues, with that job."""
    if len(journal.registrations) < 2:
        return
    # One that enqueues too fails only when the broker would have refused the next as well.
    enqueuers = {id(code) for enqueue in journal.enqueues for code, _ in enqueue.stack}
    ahead: dict[Level, Registration] = {}
    for registration in journal.registrations:
        block, hook = registration.block, registration.hook
        if block is None or (registration.level and registration.level.undone):
            continue
        function = getattr(hook.callback, "func", hook.callback)
        if registration.job:
            if block in ahead:
                yield ahead.pop(block), registration.job
        elif not (hook.robust or id(getattr(function, "__code__", None)) in enqueuers):
            ahead.setdefault(block, registration)


def _closure(callback: object) -> Iterator[tuple[str, tuple[Any, object]]]:
    if isinstance(callback, FunctionType):
        for name, cell in zip(
            callback.__code__.co_freevars, callback.__closure__ or (), strict=True
        ):
            with suppress(ValueError):
                yield name, (cell, cell.cell_contents)


def _key(instance: Any) -> object:
    # Not through the attribute, which could run a query.
    return vars(instance).get(instance._meta.pk.attname, "deferred")
