"""What a library's home fills in. Only its name and its probes are required."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from racekit.probes.patches import Function, Patches
from racekit.probes.publications import Publication

if TYPE_CHECKING:
    from racekit.libraries.base.deferring import Deferrer
    from racekit.libraries.base.relaying import RelayTarget

DECORATED = r"(\(\)){1,2}"
"""In a route: a function under `@decorator` or under `@decorator(...)`."""


class LibraryClass:
    """A library's class, named so that nothing has to be imported."""

    def __init__(self, module: str, name: str, in_words: str = "") -> None:
        self._module, self._name, self.in_words = module, name, in_words

    def has_instance(self, value: object) -> bool:
        return isinstance(value, getattr(sys.modules.get(self._module), self._name, ()))


@dataclass(eq=False, repr=False)
class InSource:
    """What a library's enqueues look like in source code.

    The patterns match the route from an import to a value: after `app = Celery()`, a function
    under `@app.task(bind=True)` is `celery.Celery().task()()`.
    """

    word: str
    """A project uses the library if it imports this name, with or without `django_` before it."""
    markers: Sequence[str]
    """A file is parsed only if it has one of these."""
    enqueues: Sequence[str]
    """The routes of the functions and methods that enqueue."""
    packages: str = ""
    """A pattern for the packages where its routes begin, if `word` is not the only one."""
    callable_jobs: str = ""
    """The routes of the objects that enqueue when they are called."""
    job_decorator: str = ""
    """A pattern for the text of a decorator that makes such an object."""
    unmistakable: Collection[str] = ()
    """Methods that count even on an object of unknown origin."""
    telltale_keywords: Mapping[str, Collection[str]] = field(default_factory=dict)
    """Methods that count on such an object only with one of these keyword arguments."""


@dataclass(eq=False, repr=False)
class QueueLibrary:
    name: str
    """The name that users know, and the `library` of its publications."""
    probes: Mapping[str, Callable[[Patches], None]]
    """The function that makes the patches, by the module whose import calls for them."""
    source: InSource | None = None
    fix: str | None = None
    """For a queue that is a table: code that stores the job on the caller's connection."""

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
