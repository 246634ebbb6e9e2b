"""The tools with which a library's enqueues are put off until the commit.

All that can be done at the call is done there, so that a bad argument raises while the write can
still be undone, and the job gets its arguments as they were. Only the publishing waits.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, Protocol

from racekit.probes.publications import setting

goes_at_once: ContextVar[bool] = ContextVar("racekit_enqueue_now", default=False)


class Deferrer(Protocol):
    """Decides, for one client, which enqueues wait, and holds them."""

    def commit_for(self, *jobs: str) -> Any:
        """The commit that an enqueue of these jobs has to wait for, or None."""

    def hold(self, commit: Any, job: str, publish: Callable[[], object]) -> Any:
        """Call `publish` after that commit. Returns the held call."""


def enqueueing(*, at_once: bool) -> Any:
    """A block or a decorator, inside which enqueues do or do not skip the wait."""
    return setting(goes_at_once, at_once)


def unpatched(client: Any, name: str) -> Callable[..., Any]:
    """The method that the client's class has, whatever is later set on the client itself."""

    def call(*args: Any, **kwargs: Any) -> object:
        # Looked up each time, so that whoever patches the class later is still called.
        # By `__class__`, which sees through a proxy such as Celery's `current_app`.
        return getattr(client.__class__, name)(client, *args, **kwargs)

    return call


def frozen(value: Any) -> Any:
    """A copy of what the library would have serialised by now."""
    with suppress(Exception):
        return copy.deepcopy(value)
    return with_new_containers(value)


def with_new_containers(value: Any) -> Any:
    """Lists, sets and dictionaries as they are now. Other objects keep their identity."""
    if type(value) is dict:
        return {key: with_new_containers(item) for key, item in value.items()}
    if type(value) in (list, tuple, set):
        return type(value)(map(with_new_containers, value))
    return value
