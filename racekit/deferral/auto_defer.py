"""`defer_enqueues`: one switch that holds every enqueue of a queue client until the commit."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from contextvars import copy_context
from typing import Any, TypeVar

from racekit.deferral import holding, tracking, waiting
from racekit.libraries import LIBRARIES, clients_in_words, library_of, publishes_when_called
from racekit.libraries.base import enqueueing, goes_at_once, with_new_containers
from racekit.probes import callbacks, publications
from racekit.probes.enqueues import call_registry
from racekit.probes.publications import names_job

Client = TypeVar("Client")


def defer_enqueues(client: Client, *, immediate: Collection[str] = ()) -> Client:
    """Switch deferral on for a Celery app, an RQ queue, a Dramatiq broker or a Huey.

    For a function whose first argument names the job, use the function that is returned. Jobs
    whose names are in `immediate` are never deferred. This also calls `racekit.install()`.
    """
    tracking.install()
    exempt = {immediate} if isinstance(immediate, str) else set(immediate)
    if not all(isinstance(name, str) for name in exempt):
        raise TypeError('immediate needs the jobs\' names, as in immediate=["shop.send_alert"]')
    switch = Switch(exempt)
    if defer := library_of(client).defer:
        defer(client, switch)
        call_registry.declare_deferring(client, switch.would_hold)
        return client
    if not publishes_when_called(client):
        clients = clients_in_words(library for library in LIBRARIES if library.defer)
        raise TypeError(f"defer_enqueues needs {clients} or a function, not {client!r:.60}")
    return _defer_function(client, switch)  # type: ignore[return-value]


def enqueue_now() -> AbstractContextManager[None]:
    """Enqueues in this block are not deferred."""
    return publications.setting(goes_at_once, True)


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
        return goes_at_once.get() or any(names_job(name, job) for name in self._exempt)


def _defer_function(function: Callable[..., object], switch: Switch) -> Callable[..., object]:
    @functools.wraps(function)
    def enqueue(*args: Any, **kwargs: Any) -> object:
        job = next(iter((*args, *kwargs.values())), "")
        name = job if isinstance(job, str) else getattr(job, "__name__", "")
        # With a Redis pipeline, the caller decides when the job becomes visible.
        if kwargs.get("pipeline") is not None or not (commit := switch.commit_for(name)):
            return function(*args, **kwargs)
        waiting.check_arguments(function, args, kwargs)
        args, kwargs = with_new_containers((args, kwargs))
        switch.hold(commit, name, functools.partial(function, *args, **kwargs))
        return None

    return enqueue
