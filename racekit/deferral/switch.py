"""Which enqueues of a deferring client wait for the commit, and how they are resumed."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar, copy_context

from racekit.deferral import holding, tracking, waiting
from racekit.probes import callbacks, publications
from racekit.probes.job_names import names_job

_at_once: ContextVar[bool] = ContextVar("racekit_enqueue_now", default=False)


def enqueue_now() -> AbstractContextManager[None]:
    """Enqueues in this block are not deferred."""
    return enqueueing(at_once=True)


@contextmanager
def enqueueing(*, at_once: bool) -> Iterator[None]:
    token = _at_once.set(at_once)
    try:
        yield
    finally:
        _at_once.reset(token)


class Switch:
    """Decides, for one client, which enqueues wait, and holds them."""

    def __init__(self, exempt: set[str]) -> None:
        self._exempt = exempt

    def would_hold(self, job: str) -> bool:
        return not self._goes_at_once(job) and bool(waiting.coming_commit_of_those_seen())

    def commit_for(self, *jobs: str) -> waiting.ComingCommit | None:
        """What an enqueue of these jobs has to wait for, if anything."""
        if all(map(self._goes_at_once, jobs)):
            return None
        try:
            tracking.require_all_seen()
        except tracking.UnknownTransactionError as error:
            holding.warn(f"The job {jobs[0]} may go out before its commit: {error}")
        return waiting.coming_commit_of_those_seen()

    def hold(
        self, commit: waiting.ComingCommit, job: str, publish: Callable[[], object]
    ) -> holding.HeldCall:
        # Tracing and tenancy libraries read context variables as a message is sent.
        as_at_the_call = copy_context()

        def publish_now(released_at: int) -> object:
            callbacks.released_at.set(released_at)
            # One deferring client may call another, and a method may call itself.
            with publications.apart(), enqueueing(at_once=True):
                return publish()

        def resume() -> object:
            return as_at_the_call.run(publish_now, callbacks.released_at.get())

        return commit.hold(functools.partial(resume), job)

    def _goes_at_once(self, job: str) -> bool:
        return _at_once.get() or any(names_job(name, job) for name in self._exempt)
