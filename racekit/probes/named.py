"""A project's own enqueue function, named in its configuration."""

from __future__ import annotations

import functools
import importlib.util
import inspect
import sys
from types import ModuleType
from typing import Any

from racekit.probes.enqueues import call_registry
from racekit.probes.enqueues.call_registry import Describe, EnqueueMethod
from racekit.probes.enqueues.wrapping import enqueue_wrappers, observe_function, observed
from racekit.probes.patches import Function, is_sealed
from racekit.probes.publications import Publication
from racekit.probes.registry import Probe


def named_function(dotted: str) -> Probe:
    """`dotted` is like "shop.jobs.enqueue" or "shop.jobs:Queue.push". Nothing is imported."""
    return _NamedProbe(dotted)


class _NamedProbe(Probe):
    """Follows the name one import at a time, as only a package can tell what its modules are."""

    def __init__(self, dotted: str) -> None:
        self._parts = dotted.replace(":", ".", 1).split(".")
        super().__init__(dotted, self._parts[0], lambda patches: self._follow())

    def acquire(self) -> None:
        if len(self._parts) < 2 or not all(map(str.isidentifier, self._parts)):
            self._refuse("is not a name like shop.jobs.enqueue or shop.jobs:Queue.push")
        elif not _module_exists(self.trigger):
            # Until it is imported: the test runner may yet extend sys.path.
            self._refuse(f"does not exist: there is no module {self.trigger}")
        super().acquire()

    def _refuse(self, why: str) -> None:
        self.problem = f"the enqueue function {self.library} {why}"

    def _attach(self) -> None:
        # `_follow` decides whether it is attached, which may take further imports.
        self.attach(self._patches)

    def _follow(self, depth: int = 1) -> None:
        parts = self._parts
        if len(parts) < 2:
            return
        self.problem = None
        module, child = sys.modules[".".join(parts[:depth])], ".".join(parts[: depth + 1])
        if depth + 1 < len(parts) and hasattr(module, "__path__") and _module_exists(child):
            self._watcher.when_imported(child, lambda: self._follow(depth + 1))
            return
        owner: object = module
        for index in range(depth, len(parts)):
            if not hasattr(owner, parts[index]):
                self._refuse(f"does not exist: {'.'.join(parts[:index])} has no {parts[index]!r}")
                return
            if index + 1 < len(parts):
                owner = getattr(owner, parts[index])
        try:
            self._wrap(owner, parts[-1])
        except (AttributeError, TypeError) as error:
            self._refuse(f"cannot be observed: {error}")
        else:
            self.attached = True

    def _wrap(self, owner: object, name: str) -> None:
        on_class = isinstance(owner, type)
        found = inspect.getattr_static(owner, name) if on_class else getattr(owner, name)
        if isinstance(owner, type) and is_sealed(owner) and found in enqueue_wrappers:
            # Its library's own probe observes it.
            return
        descriptor = type(found) if isinstance(found, staticmethod | classmethod) else None
        function = found.__func__ if descriptor else found
        if not inspect.isroutine(function) and not isinstance(function, functools.partial):
            raise TypeError(f"it is a {type(function).__name__}, not a function or a method")
        takes_self = on_class and descriptor is not staticmethod
        describe = _describer(self.library, name, function, takes_self)
        if isinstance(owner, ModuleType):
            observe_function(self._patches, function, describe)
            return
        wrapper = functools.wraps(function)(observed(function, describe))
        for replaced_by_a_mock in (function, wrapper):
            call_registry.declare_function(
                self._patches, replaced_by_a_mock, EnqueueMethod(describe)
            )
        self._patches.set(owner, name, descriptor(wrapper) if descriptor else wrapper)


def _module_exists(name: str) -> bool:
    return name in sys.modules or importlib.util.find_spec(name) is not None


def _describer(library: str, name: str, function: Function, takes_self: bool) -> Describe:
    try:
        first_parameter = list(inspect.signature(function).parameters)[takes_self]
    except (IndexError, ValueError):
        first_parameter = ""

    def describe(*given: Any, **kwargs: Any) -> Publication:
        args, rest = given[takes_self:], dict(kwargs)
        first = args[0] if args else rest.pop(first_parameter, None)
        if isinstance(first, str):
            return Publication(library, first, args[1:], rest, stored_by="write")
        if inspect.isroutine(first) and hasattr(first, "__name__"):
            return Publication(library, first.__name__, args[1:], rest, first, stored_by="write")
        return Publication(library, name, args, kwargs, stored_by="write")

    return describe
