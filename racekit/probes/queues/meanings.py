"""What a call would do, told without making it. Mock recovery and commit callbacks ask this."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

from racekit.probes.patches import Patches
from racekit.probes.publications import Publication

Describe = Callable[..., Publication | None]


@dataclass(frozen=True)
class Enqueue:
    describe: Describe
    deferred: Callable[..., bool] | None = None
    """Given the same arguments: whether the library would wait for the commit."""

    def bind(self, *args: Any, **kwargs: Any) -> Enqueue:
        deferred = self.deferred and partial(self.deferred, *args, **kwargs)
        return Enqueue(partial(self.describe, *args, **kwargs), deferred)


@dataclass(frozen=True)
class Builder:
    """A call that only returns something to enqueue with, such as a signature or a queue."""

    build: Callable[..., object]

    def bind(self, *args: Any, **kwargs: Any) -> Builder:
        return Builder(partial(self.build, *args, **kwargs))


class Unbuilt:
    """Stands for an instance whose constructor was mocked."""

    def __init__(self, kind: type, **attributes: object) -> None:
        vars(self).update(attributes, kind=kind)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.kind, name)


Meaning = Enqueue | Builder

methods: dict[type, dict[str, Meaning]] = {}
recognisers: list[Callable[[Any], Meaning | None]] = []
"""For callables that are not methods."""
class_watchers: list[Callable[[type], None]] = []


def declare(patches: Patches, owner: type, by_name: Mapping[str, Meaning]) -> None:
    """The meanings take the instance first, and hold for subclasses."""
    if owner not in methods:
        methods[owner] = {}
        patches.on_undo(partial(methods.__delitem__, owner))
        for watcher in class_watchers:
            watcher(owner)
    methods[owner].update(by_name)


def recognise(patches: Patches, recogniser: Callable[[Any], Meaning | None]) -> None:
    recognisers.append(recogniser)
    patches.on_undo(partial(recognisers.remove, recogniser))


def declare_function(patches: Patches, function: object, meaning: Meaning) -> None:
    recognise(patches, lambda candidate: meaning if candidate is function else None)


def declare_class(patches: Patches, base: type, build: Callable[..., object]) -> None:
    """`build` takes the class that was called, then the constructor's arguments."""
    recognise(patches, lambda c: Builder(partial(build, c)) if _extends(c, base) else None)


def is_class(value: object) -> bool:
    # isinstance() asks for __class__, which evaluates lazy objects and which mocks fake.
    return issubclass(type(value), type)


def kind_of(value: Any) -> type:
    value = unproxied(value)
    kind: type = value.kind if type(value) is Unbuilt else value if is_class(value) else type(value)
    return kind


def is_declared(value: object) -> bool:
    return any(base in methods for base in kind_of(value).__mro__)


def method(owner: object, name: str) -> Meaning | None:
    """Bound, unless `owner` is a class."""
    for base in kind_of(owner).__mro__:
        if found := methods.get(base, {}).get(name):
            return found if is_class(owner) else found.bind(unproxied(owner))
    return None


def attribute(owner: Any, name: str) -> object:
    """A meaning, a value or None. No property of the application is run."""
    if found := method(owner, name):
        return found
    owner = unproxied(owner)
    if issubclass(type(owner), ModuleType):
        return getattr(owner, name, None)
    if name == "pk" and (options := inspect.getattr_static(type(owner), "_meta", None)):
        # Django's own property, which only names another attribute.
        name = getattr(getattr(options, "pk", None), "attname", name)
    value = inspect.getattr_static(owner.kind if type(owner) is Unbuilt else owner, name, None)
    if type(value) is staticmethod:
        return value.__func__
    if type(value) is classmethod:
        return MethodType(value.__func__, kind_of(owner))
    if type(value) is FunctionType and not is_class(owner):
        return value if name in getattr(owner, "__dict__", ()) else MethodType(value, owner)
    return None if hasattr(type(value), "__set__") else value


def meaning_of(value: Any) -> Meaning | None:
    if type(value) in (Enqueue, Builder):
        return value  # type: ignore[no-any-return]
    value = unproxied(value)
    for recogniser in recognisers:
        if found := recogniser(value):
            return found
    if type(value) is MethodType:
        if found := method(value.__self__, getattr(value, "__name__", "")):
            return found
        found = meaning_of(value.__func__)
        return found and found.bind(value.__self__)
    if type(value) is partial:
        found = meaning_of(value.func)
        return found and found.bind(*value.args, **value.keywords)
    if type(value) is FunctionType:
        wrapped = vars(value).get("__wrapped__")
        return meaning_of(wrapped) if type(wrapped) is FunctionType else None
    return None if is_class(value) else method(value, "__call__")


def unproxied(value: Any) -> Any:
    """Celery hands out proxies for its tasks and for the current app."""
    with suppress(Exception):
        while type(value).__module__ == "celery.local" and type(value).__name__.endswith("Proxy"):
            value = value._get_current_object()
    return value


def _extends(value: Any, base: type) -> bool:
    return is_class(value) and base in value.__mro__
