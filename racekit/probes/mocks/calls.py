"""Reports the call of a replacement as what the original would have done."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from racekit.probes import stream
from racekit.probes.mocks import fakes
from racekit.probes.publications import Publication
from racekit.probes.queues import deferring, meanings
from racekit.probes.queues.announcing import announcing, returned, running
from racekit.probes.queues.meanings import Builder, Enqueue
from racekit.probes.queues.replacements import reveal


@contextmanager
def standing_in(
    replacement: object, body: object, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Iterator[Callable[[Any], Any]]:
    """`body` is what the replacement runs. Pass its result through the function yielded."""
    meaning = publication = None
    with suppress(Exception):
        meaning = meanings.meaning_of(reveal(replacement))
        if isinstance(meaning, Enqueue):
            publication = _published_now(meaning, args, kwargs)

    def note(result: Any) -> Any:
        if isinstance(meaning, Builder):
            with suppress(Exception):
                fakes.cover(result, meaning.build(*args, **kwargs))
        return returned(publication, result)

    with ExitStack() as stack:
        if publication:
            publication.mocked = True
            stack.enter_context(announcing(publication))
            if _is_job_itself(body, publication):
                stack.enter_context(running(publication))
        yield note


def _published_now(
    meaning: Enqueue, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Publication | None:
    if meaning.deferred and meaning.deferred(*args, **kwargs):
        return None
    publication = meaning.describe(*args, **kwargs)
    if publication and deferring.would_hold(publication):
        stream.postponed()
        return None
    return publication


def _is_job_itself(body: object, publication: Publication) -> bool:
    """A test may run the job inline, as an eager mode does."""
    body = meanings.unproxied(body)
    if body is None or meanings.method(body, "__call__"):
        return False
    return body is publication.task or body is publication.function
