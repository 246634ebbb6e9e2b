"""`enqueued_jobs`: the ordering contract, as assertions."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

from racekit.guard import advice, explain
from racekit.guard.guard import Guard
from racekit.guard.journal import GuardJournal
from racekit.probes.publications import Publication, names_job
from racekit.reports import guard_text
from racekit.rule.journal import ObservedEnqueue


class EnqueuedJobs:
    """It only watches. The jobs still go to the broker, eager mode or mock that the test has."""

    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._seen: list[tuple[GuardJournal, ObservedEnqueue]] = []
        self._journals: list[GuardJournal] = []

    def __enter__(self) -> Self:
        self._guard.watcher.enqueue_listeners.append(self._note)
        self._guard.watcher.journal_listeners.append(self._journals.append)
        return self

    def __exit__(self, *_: object) -> None:
        self._guard.watcher.enqueue_listeners.remove(self._note)
        self._guard.watcher.journal_listeners.remove(self._journals.append)

    def __iter__(self) -> Iterator[Publication]:
        """Each job so far, with `.job`, `.args` and `.kwargs`."""
        return (job for _, enqueue in self._seen for job in _jobs(enqueue))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def clear(self) -> None:
        self._seen.clear()

    def assert_none(self) -> None:
        """Nothing has been queued so far."""
        __tracebackhide__ = True
        if self._seen:
            raise AssertionError(f"Expected no job to be queued yet. {self._history()}")

    def assert_none_in_transaction(self) -> None:
        """Nothing was queued while a transaction that writes was open."""
        __tracebackhide__ = True
        self._require_safe(self._seen)

    def assert_after_commit(self, job: object, /, *args: Any, **kwargs: Any) -> None:
        """This job was queued once, with these arguments, after its write was committed."""
        __tracebackhide__ = True
        wanted = _call(job if isinstance(job, str) else _name(job), args, kwargs)
        matches = [
            (journal, enqueue)
            for journal, enqueue in self._seen
            for candidate in _jobs(enqueue)
            if _is(candidate, job)
            and _bound(candidate, args, kwargs)
            == _bound(candidate, candidate.args, candidate.kwargs)
        ]
        if len(matches) != 1:
            raise AssertionError(
                f"Expected {wanted} to be queued once, and it was queued {len(matches)} times. "
                f"{self._history()}"
            )
        self._require_safe(matches)
        journal, enqueue = matches[0]
        if not any(write.order < enqueue.order for write in journal.writes):
            raise AssertionError(f"{wanted} was queued, but nothing had been written before it.")
        for item in advice.about_enqueue(enqueue, journal, self._guard.project):
            if item.rule == "write-after-enqueue":
                raise AssertionError(f"{item.site}: {item.message}")

    def assert_none_after_rollback(self) -> None:
        """A transaction or savepoint rolled back, and nothing was queued in it or since."""
        __tracebackhide__ = True
        undone = [
            level.opened_at
            for journal in self._all_journals()
            for level in journal.rolled_back
            if journal.application_level(level.chain())
            if level.origin.explicit or journal.writes_in(level)
        ]
        if not undone:
            raise AssertionError("Expected a rollback, but nothing was rolled back in this test.")
        if late := [entry for entry in self._seen if entry[1].order > max(undone)]:
            self._require_safe(late)
            raise AssertionError(f"A job was queued in spite of the rollback. {self._history()}")

    def _note(self, journal: GuardJournal, enqueue: ObservedEnqueue) -> None:
        if enqueue.publication.category == "job" and journal.unit.kind != "fixture":
            self._seen.append((journal, enqueue))

    def _all_journals(self) -> list[GuardJournal]:
        journals = (*self._journals, *self._guard.watcher.journals.values())
        return [journal for journal in journals if journal.unit.kind != "fixture"]

    def _require_safe(self, seen: list[tuple[GuardJournal, ObservedEnqueue]]) -> None:
        __tracebackhide__ = True
        for journal, enqueue in seen:
            if finding := self._guard.finding_of(enqueue, journal):
                raise AssertionError(guard_text.describe(finding, self._guard.project))

    def _history(self) -> str:
        project, lines = self._guard.project, []
        for journal, enqueue in self._seen:
            place = project.place(explain.calls_of(enqueue, journal, project)[0])
            lines += [f"  {_call(j.job, j.args, j.kwargs)} at {place}" for j in _jobs(enqueue)]
        history = "\n".join(["Queued so far:", *lines]) if lines else "No job was queued."
        journals = self._all_journals()
        if any(advice.never_ran(r, journal) for journal in journals for r in journal.registrations):
            history += (
                "\nA commit callback is registered and has not run. Under a test's wrapper "
                "transaction it never does: use captureOnCommitCallbacks(execute=True), "
                "django_capture_on_commit_callbacks(execute=True), or real commits."
            )
        return history


def _jobs(enqueue: ObservedEnqueue) -> list[Publication]:
    return enqueue.publication.parts or [enqueue.publication]


def _name(job: object) -> str:
    names = (getattr(job, name, None) for name in ("name", "actor_name", "task_name", "__name__"))
    return next((name for name in names if isinstance(name, str)), repr(job))


def _is(candidate: Publication, job: object) -> bool:
    if job is candidate.task or job is candidate.function:
        return True
    return names_job(job if isinstance(job, str) else _name(job), candidate.job)


def _bound(job: Publication, args: Sequence[Any], kwargs: Mapping[str, Any]) -> object:
    """So that an argument matches whether it was passed by position or by name."""
    with suppress(TypeError, ValueError):
        return inspect.signature(job.function).bind_partial(*args, **kwargs).arguments  # type: ignore[arg-type]
    return list(args), dict(kwargs)


def _call(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    return (
        f"{name}({', '.join([*map(repr, args), *(f'{k}={one!r}' for k, one in kwargs.items())])})"
    )
