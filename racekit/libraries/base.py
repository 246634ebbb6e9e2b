"""What a library's home fills in, and the tools with which it defers and relays enqueues.

Only its name and its probes are required.
"""

from __future__ import annotations

import copy
import json
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from racekit.errors import NotPublishedError, OutageError
from racekit.probes.patches import Function, Patches
from racekit.probes.publications import Publication, setting

DECORATED = r"(\(\)){1,2}"
"""In a route: a function under `@decorator` or under `@decorator(...)`."""

goes_at_once: ContextVar[bool] = ContextVar("racekit_enqueue_now", default=False)

# How long RabbitMQ may stay silent or block a publish. The batch's transaction is open meanwhile.
PATIENCE_SECONDS = 30.0
REJECTED = "its queue rejected it, as a full one does."


class LibraryClass:
    """A library's class, named so that nothing has to be imported."""

    def __init__(self, module: str, name: str, in_words: str = "") -> None:
        self._module, self._name, self.in_words = module, name, in_words

    def has_instance(self, value: object) -> bool:
        return isinstance(value, getattr(sys.modules.get(self._module), self._name, ()))


class SourceEnqueue(NamedTuple):
    """An enqueue as the scan reads it, with what the project says about its library."""

    route: str
    options: Mapping[str, object]
    """The keywords of the calls on its route. One that is no literal has the value `...`."""
    setting: Callable[[str], Sequence[object]]
    """The values that the project's dictionaries and assignments give a key."""
    version: Callable[[str], tuple[int, ...] | None]
    """A package's, if the project pins it."""


class Timing(NamedTuple):
    """When a job becomes visible to a worker."""

    waits_for: str | None = None
    """The alias whose commit defers it or stores it. None is at once."""
    doubt: str = ""
    """Why the source cannot tell."""


AT_ONCE, WITH_THE_COMMIT = Timing(), Timing("default")


@dataclass(eq=False, repr=False)
class InSource:
    """What a library's enqueues look like in source code.

    The patterns match the route from an import to a value: after `app = Celery()`, a function
    under `@app.task(bind=True)` is `celery.Celery().task()()`.
    """

    word: str
    """A project uses the library if it imports this name, with or without `django_` before it."""
    enqueues: Sequence[str]
    """The routes of the functions and methods that enqueue."""
    packages: str = ""
    """A pattern for the packages where its routes begin, if `word` is not the only one."""
    callable_jobs: str = ""
    """The routes of the objects that enqueue when they are called."""
    unmistakable: Collection[str] = ()
    """Methods that count even on an object of unknown origin."""
    telltale_keywords: Mapping[str, Collection[str]] = field(default_factory=dict)
    """Methods that count on such an object only with one of these keyword arguments."""
    looks_like: str = ""
    """A pattern for how such a call ends, as in `self.queue.enqueue`. It counts as a guess."""
    timing: Callable[[SourceEnqueue], Timing] = lambda enqueue: AT_ONCE
    settings: Collection[str] = ()
    """The keys that `timing` asks about."""


@dataclass(eq=False, repr=False)
class QueueLibrary:
    name: str
    """The name that users know, and the `library` of its publications."""
    probes: Mapping[str, Callable[[Patches], None]]
    """The function that makes the patches, by the module whose import calls for them."""
    source: InSource | None = None
    fix: str | None = None
    """For a queue that is a table: code that stores the job on the caller's connection."""
    only_messages: bool = False
    """It is a broker's own client, which runs no jobs."""

    client: LibraryClass | None = None
    """What `defer_enqueues` and `relay_to` are given."""
    task: LibraryClass | None = None
    """Its tasks, if calling one runs it. They are refused in place of a client."""
    defer: Callable[[Any, Deferrer], None] | None = None
    """Makes a client hold its enqueues until the commit."""
    relay: Callable[[Any], RelayTarget] | None = None

    body: Callable[[Publication], Function | None] = lambda job: job.function
    """What a worker would call."""
    context: Callable[[Publication], list[object]] = lambda job: []
    """What a worker would pass ahead of the job's own arguments."""
    codec: Callable[[Publication], Any] = lambda job: json
    """The `dumps` and `loads` that the job's arguments go through."""

    outcomes: Mapping[str, str] = field(default_factory=dict)
    """A job's outcome in the log, by the name of a class of the exception that ended it."""
    settings: Callable[[], Iterable[tuple[str, object]]] = tuple
    """This process's settings that decide whether an enqueue waits for the commit."""


def pickled(job: Publication) -> Any:
    import pickle

    return pickle


class Deferrer(Protocol):
    """Decides, for one client, which enqueues wait, and holds them.

    A library does at the call all that can be done there, so that a bad argument raises while the
    write can still be undone, and the job gets its arguments as they were. Only publishing waits.
    """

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


class TaskCall(NamedTuple):
    name: str
    task: Any
    """The library's own object, or None for another codebase's task."""
    args: list[Any]
    kwargs: dict[str, Any]
    id: str


class RelayTarget(ABC):
    """A client that the relay publishes through. It refuses one that would publish nothing."""

    in_memory = False

    @abstractmethod
    def __init__(self, client: Any) -> None: ...

    @abstractmethod
    def task_names(self) -> Iterable[str]:
        """The whole names that a short name may stand for."""

    @abstractmethod
    def task_named(self, name: str) -> Any:
        """The task with exactly this name, or None."""

    @abstractmethod
    def how_to_add(self, name: str) -> str:
        """Advice for a user whose task was not found."""

    @abstractmethod
    def publish(self, call: TaskCall) -> None:
        """Returns only when the broker has the message."""


def outage(error: BaseException) -> OutageError:
    return OutageError(
        f"the broker is out of reach or blocked, so the jobs stay in the table: {error!r}. "
        "Check its address, its login and its alarms."
    )


def refusal(reason: str) -> NotPublishedError:
    return NotPublishedError(f"the broker did not take the job, so it stays in the table: {reason}")
