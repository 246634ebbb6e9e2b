"""Takes note of an attribute that a test has just replaced."""

from __future__ import annotations

import functools
import inspect
import threading
from types import FunctionType
from typing import Any

from racekit.probes import stream
from racekit.probes.enqueues import call_registry
from racekit.probes.enqueues.call_registry import BuilderMethod, EnqueueMethod, KnownCall, Unbuilt
from racekit.probes.enqueues.replacements import Forwarder, mock_in, remember, reveal
from racekit.probes.enqueues.wrapping import or_blind_spot
from racekit.probes.mocks.calls import standing_in
from racekit.probes.mocks.fakes import cover

_OUT_OF_SIGHT: Any = object()


def replaced(owner: Any, name: str, previous: Any) -> None:
    """Whoever replaced it puts `previous` back, which also removes what is installed here."""
    with or_blind_spot(f"what a test put in place of {name}"):
        _replaced(owner, name, previous)


def _replaced(owner: Any, name: str, previous: Any) -> None:
    new = inspect.getattr_static(call_registry.unproxied(owner), name, _OUT_OF_SIGHT)
    if new is _OUT_OF_SIGHT:
        # The owner keeps its attributes elsewhere, as Django's settings do.
        if call_registry.known_call(previous):
            stream.blind_spot(f"{_place(owner, name)} was replaced behind a proxy")
        return
    if type(previous) is _Receiver:
        previous = previous.known
    on_class, static = call_registry.is_class(owner), type(previous) in (staticmethod, classmethod)
    if static:
        previous = previous.__get__(None, owner)
    original = call_registry.method(reveal(owner), name) or reveal(previous)
    if mock_in(new) is not None and not on_class:
        # What it stands for is worked out if it is ever called.
        cover(new, original, _place(owner, name))
        return
    known = call_registry.known_call(original)
    if known is None or not callable(new) or call_registry.is_class(new):
        if known and call_registry.is_class(new) and isinstance(known, BuilderMethod):
            original = known.build()
        cover(new, original, _place(owner, name))
        return
    if mock_in(new) is None:
        if call_registry.known_call(new) is not None:
            return
        new = _observed(new)
        setattr(owner, name, new)
    is_method = (
        on_class and not static and type(original) in (EnqueueMethod, BuilderMethod, FunctionType)
    )
    if is_method and not hasattr(type(new), "__get__"):
        receiver = _Receiver(new, known, owner)
        remember(new, receiver.bound())
        setattr(owner, name, receiver)
    else:
        remember(new, original)


def _place(owner: Any, name: str) -> str:
    named = call_registry.is_class(owner) or inspect.ismodule(owner)
    return f"{owner.__name__ if named else type(owner).__name__}.{name}"


def _observed(function: Any) -> Any:
    def call(*args: Any, **kwargs: Any) -> Any:
        with standing_in(observer, function, args, kwargs) as note:
            return note(function(*args, **kwargs))

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        with standing_in(observer, function, args, kwargs) as note:
            return note(await function(*args, **kwargs))

    observer: Any = call_async if inspect.iscoroutinefunction(function) else call
    if type(function) is FunctionType:
        functools.update_wrapper(observer, function)
        # Tests keep counters on their functions.
        observer.__dict__ = vars(function)
    else:
        observer = Forwarder(function, observer)
    return observer


class _Receiver:
    """A mock on a class is not told which instance it was called on. This sees the lookup."""

    def __init__(self, replacement: object, known: KnownCall, owner: type) -> None:
        self.replacement, self.known, self._owner = replacement, known, owner
        self._last = threading.local()

    def __get__(self, instance: object, owner: type | None = None) -> object:
        if instance is not None:
            self._last.instance = instance
        return self.replacement

    def bound(self) -> KnownCall:
        if isinstance(self.known, BuilderMethod):
            return BuilderMethod(lambda *a, **k: self._now().build(*a, **k))
        return EnqueueMethod(
            lambda *a, **k: self._now().describe(*a, **k),
            self.known.deferred and (lambda *a, **k: self._now().deferred(*a, **k)),
        )

    def _now(self) -> Any:
        return self.known.bind(getattr(self._last, "instance", Unbuilt(self._owner)))
