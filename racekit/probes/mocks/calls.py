"""Reports the call of a replacement as what the original would have done."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from typing import Any

from racekit.probes import stream
from racekit.probes.enqueues import call_registry
from racekit.probes.enqueues.call_registry import BuilderMethod, EnqueueMethod
from racekit.probes.enqueues.replacements import reveal
from racekit.probes.enqueues.wrapping import announcing, or_blind_spot, returned, running
from racekit.probes.mocks.fakes import cover
from racekit.probes.publications import Publication

# Most mocks have nothing to do with a queue.
_UNRELATED = nullcontext(lambda result: result)


def standing_in(
    replacement: object, body: object, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> AbstractContextManager[Callable[[Any], Any]]:
    """A block for one call of a replacement, whose own code is `body`.

    Pass the call's result through the function that the block yields.
    """
    try:
        known = call_registry.known_call(reveal(replacement))
        if isinstance(known, BuilderMethod):
            return nullcontext(partial(_note_built, known, args, kwargs))
        if known and (publication := _published_now(known, args, kwargs)):
            return _MockedEnqueue(publication, body)
    except Exception as error:
        stream.blind_spot(f"a call of a mock that was not understood ({type(error).__name__})")
    return _UNRELATED


def _note_built(
    known: BuilderMethod, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any
) -> Any:
    with or_blind_spot("a mocked queue or signature that was not understood"):
        cover(result, known.build(*args, **kwargs))
    return result


class _MockedEnqueue(ExitStack):
    def __init__(self, publication: Publication, body: object) -> None:
        super().__init__()
        publication.mocked = True
        self._publication, self._runs_job = publication, _is_job_itself(body, publication)

    def __enter__(self) -> Any:
        self.enter_context(announcing(self._publication))
        if self._runs_job:
            self.enter_context(running(self._publication))
        return partial(returned, self._publication)


def _published_now(
    known: EnqueueMethod, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Publication | None:
    if known.deferred and known.deferred(*args, **kwargs):
        return None
    publication = known.describe(*args, **kwargs)
    if publication and call_registry.would_hold(publication):
        stream.postponed()
        return None
    return publication


def _is_job_itself(body: object, publication: Publication) -> bool:
    """A test may run the job inline, as an eager mode does."""
    body = call_registry.unproxied(body)
    if body is None or call_registry.method(body, "__call__"):
        return False
    return body is publication.task or body is publication.function
