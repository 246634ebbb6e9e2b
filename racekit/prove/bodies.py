"""Turns a publication into what a worker would call."""

from __future__ import annotations

import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from racekit.libraries import library_named
from racekit.probes.publications import Publication, Turn
from racekit.prove import tenants
from racekit.prove.databases import CannotProve

Body = Callable[[], Callable[[], object]]
"""Each call gives the job with a fresh copy of its arguments."""


def turns_of(publication: Publication) -> list[Turn]:
    if publication.turns:
        return publication.turns()
    parts = publication.parts or [publication]
    # A project's own enqueue function has the library's calls as its parts.
    return [turn for part in parts for turn in (part.turns() if part.turns else [Turn(part)])]


class JobSequence:
    """All the jobs of a batch or a canvas, one after another. Any of them can beat the commit."""

    def __init__(self, turns: list[Turn]) -> None:
        self.left_out: str | None = None
        """Why one of them cannot be run."""
        self._bodies: dict[Turn, tuple[Body, Callable[[], None]]] = {}
        for turn in turns:
            try:
                if all(earlier in self._bodies for earlier in turn.after):
                    self._bodies[turn] = self._prepared(turn)
            except CannotProve as obstacle:
                self.left_out = self.left_out or str(obstacle)
        if not self._bodies:
            raise CannotProve(self.left_out or "the call enqueued no job when it was run again")

    @property
    def arguments(self) -> list[object]:
        jobs = [turn.job for turn in self._bodies]
        return [value for job in jobs for value in (*job.args, *job.kwargs.values())]

    def __call__(self) -> object:
        """Returns an awaitable for the rest, once it meets an async job."""
        results: dict[Turn, object] = {}
        calls = self._calls(results)

        async def finish(turn: Turn, result: Any) -> None:
            results[turn] = await result
            for later, outcome in calls:
                results[later] = await outcome if inspect.isawaitable(outcome) else outcome

        for turn, result in calls:
            if inspect.isawaitable(result):
                return finish(turn, result)
            results[turn] = result
        return None

    def _prepared(self, turn: Turn) -> tuple[Body, Callable[[], None]]:
        # The results that it is to get are not known yet, but their place is.
        job = turn.feed(turn.job, [None] * len(turn.after)) if turn.feed else turn.job
        enter = tenants.entrance(job)
        return body_of(job, enter), enter

    def _calls(self, results: dict[Turn, object]) -> Iterator[tuple[Turn, object]]:
        for turn, (body, enter) in self._bodies.items():
            if turn.feed:
                job = turn.feed(turn.job, [results[earlier] for earlier in turn.after])
                yield turn, body_of(job, enter)()()
            else:
                yield turn, body()()


def body_of(publication: Publication, enter: Callable[[], None] | None = None) -> Body:
    """The job's real body, with its arguments as a worker would get them: serialised now."""
    job = next(iter(publication.parts), publication)
    library = library_named(job.library)
    function = _function(job, library.body(job))
    enter_schema = enter or tenants.entrance(job)
    context, codec = library.context(job), library.codec(job)
    try:
        sent = codec.dumps([list(job.args), dict(job.kwargs)])
    except Exception as error:
        raise CannotProve(f"the job's arguments cannot be sent to a broker: {error}") from None

    def fresh() -> Callable[[], object]:
        args, kwargs = codec.loads(sent)

        def call() -> object:
            enter_schema()
            return function(*context, *args, **kwargs)

        return call

    with suppress(ValueError):
        try:
            inspect.signature(job.function or function).bind(*context, *job.args, **job.kwargs)
        except TypeError as error:
            raise CannotProve(f"the job needs more than its message gives: {error}") from None
    return fresh


def _function(job: Publication, function: Callable[..., Any] | None) -> Callable[..., Any]:
    if job.route:
        # Its name is a destination, even where that reads like the path of a function.
        raise CannotProve(
            f"{job.job} is a message, and racekit does not know which code receives it"
        )
    if function is None:
        with suppress(Exception):
            # Only from a module that the tests have loaded themselves.
            if job.job.rpartition(".")[0] in sys.modules:
                function = pkgutil.resolve_name(job.job)
    if not callable(function):
        raise CannotProve(f"the body of {job.job} is not in this process")
    # A library may wrap an async job for an event loop that only its workers have.
    inner = getattr(function, "__wrapped__", None)
    return inner if inspect.iscoroutinefunction(inner) else function
