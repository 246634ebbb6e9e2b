"""One module or package for each queue library, with all that racekit knows about it.

Each has a `LIBRARY`, which is found here without being listed. Importing one must not import the
library that it is about.
"""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Iterable
from importlib import import_module
from typing import TypeGuard

from racekit.libraries.base import QueueLibrary, pickled
from racekit.probes.enqueues import messages
from racekit.probes.registry import Lazy, Probe

LIBRARIES: tuple[QueueLibrary, ...] = tuple(
    import_module(f"{__name__}.{module.name}").LIBRARY
    for module in pkgutil.iter_modules(__path__)
    if module.name != "base"
)


def _probes(*, only_messages: bool) -> tuple[Probe, ...]:
    return tuple(
        Probe(library.name, trigger, attach, rebinds=True)
        for library in LIBRARIES
        if library.only_messages is only_messages
        for trigger, attach in library.probes.items()
    )


JOB_QUEUES = _probes(only_messages=False)
"""Enough for whoever needs only to know where a job starts and ends."""
_CLIENTS = _probes(only_messages=True)
QUEUES = (
    *JOB_QUEUES,
    *_CLIENTS,
    Probe("asgiref", "asgiref.sync", Lazy("racekit.probes.enqueues.asgiref")),
)
messages.known_modules.update(probe.trigger for probe in (*JOB_QUEUES, *_CLIENTS))
_BY_NAME = {library.name: library for library in LIBRARIES}
# Nothing says how a project's own queue serialises its jobs, and pickle refuses the least.
_DEFAULTS = QueueLibrary("", probes={}, codec=pickled)


def library_named(name: str) -> QueueLibrary:
    """The library of a publication. A project's own enqueue function gets the defaults."""
    return _BY_NAME.get(name, _DEFAULTS)


def library_of(client: object) -> QueueLibrary:
    """The library whose app, queue or broker this is, or else the defaults."""
    fitting = (each for each in LIBRARIES if each.client and each.client.has_instance(client))
    return next(fitting, _DEFAULTS)


def clients_in_words(libraries: Iterable[QueueLibrary]) -> str:
    return ", ".join(library.client.in_words for library in libraries if library.client)


def publishes_when_called(client: object) -> TypeGuard[Callable[..., object]]:
    """A class or a task is callable too, but calling a task runs it here and publishes nothing."""
    is_task = any(each.task and each.task.has_instance(client) for each in LIBRARIES)
    return callable(client) and not isinstance(client, type) and not is_task
