"""Takes note of an attribute that a test has just replaced."""

from __future__ import annotations

import functools
import inspect
import threading
from contextlib import suppress
from types import FunctionType
from typing import Any

from racekit.probes.mocks import fakes
from racekit.probes.mocks.calls import standing_in
from racekit.probes.queues import meanings
from racekit.probes.queues.meanings import Builder, Enqueue, Meaning, Unbuilt
from racekit.probes.queues.replacements import Forwarder, mock_in, remember, reveal


def replaced(owner: Any, name: str, previous: Any) -> None:
    """Whoever replaced it puts `previous` back, which also removes what is installed here."""
    with suppress(Exception):
        _replaced(owner, name, previous)


def _replaced(owner: Any, name: str, previous: Any) -> None:
    new = inspect.getattr_static(meanings.unproxied(owner), name)
    if type(previous) is _Receiver:
        previous = previous.meaning
    on_class, static = meanings.is_class(owner), type(previous) in (staticmethod, classmethod)
    if static:
        previous = previous.__get__(None, owner)
    original = meanings.method(reveal(owner), name) or reveal(previous)
    if mock_in(new) is not None and not on_class:
        # What it stands for is worked out if it is ever called.
        fakes.cover(new, original, _place(owner, name))
        return
    meaning = meanings.meaning_of(original)
    if meaning is None or not callable(new) or meanings.is_class(new):
        if meaning and meanings.is_class(new) and isinstance(meaning, Builder):
            original = meaning.build()
        fakes.cover(new, original, _place(owner, name))
        return
    if mock_in(new) is None:
        if meanings.meaning_of(new) is not None:
            return
        new = _observed(new)
        setattr(owner, name, new)
    is_method = on_class and not static and type(original) in (Enqueue, Builder, FunctionType)
    if is_method and not hasattr(type(new), "__get__"):
        receiver = _Receiver(new, meaning, owner)
        remember(new, receiver.bound())
        setattr(owner, name, receiver)
    else:
        remember(new, original)


def _place(owner: Any, name: str) -> str:
    named = meanings.is_class(owner) or inspect.ismodule(owner)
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

    def __init__(self, replacement: object, meaning: Meaning, owner: type) -> None:
        self.replacement, self.meaning, self._owner = replacement, meaning, owner
        self._last = threading.local()

    def __get__(self, instance: object, owner: type | None = None) -> object:
        if instance is not None:
            self._last.instance = instance
        return self.replacement

    def bound(self) -> Meaning:
        if isinstance(self.meaning, Builder):
            return Builder(lambda *a, **k: self._now().build(*a, **k))
        return Enqueue(
            lambda *a, **k: self._now().describe(*a, **k),
            self.meaning.deferred and (lambda *a, **k: self._now().deferred(*a, **k)),
        )

    def _now(self) -> Any:
        return self.meaning.bind(getattr(self._last, "instance", Unbuilt(self._owner)))
