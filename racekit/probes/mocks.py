"""Probes for the tools that install mocks, which recover the enqueues that a test hides.

They need the queue probes beside them.
"""

from __future__ import annotations

import functools
import inspect
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

from racekit.probes import stream
from racekit.probes.enqueues import call_registry
from racekit.probes.enqueues.call_registry import (
    BuilderMethod,
    EnqueueMethod,
    Forwarder,
    KnownCall,
    Unbuilt,
    mock_in,
    remember,
    reveal,
)
from racekit.probes.enqueues.wrapping import announcing, or_blind_spot, returned, running
from racekit.probes.patches import Function, Patches, is_sealed
from racekit.probes.publications import Publication
from racekit.probes.registry import Probe

# Most mocks have nothing to do with a queue.
_UNRELATED = nullcontext(lambda result: result)

# How far to look into a fake: `tasks.receipt.delay` is two attributes below the module.
_MODULE_THEN_TASK = 2

_OUT_OF_SIGHT: Any = object()


def _standing_in(
    replacement: object, body: object, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> AbstractContextManager[Callable[[Any], Any]]:
    """A block that reports one call of a replacement as what the original would have done.

    `body` is the replacement's own code. Pass the call's result through the function that the block
    yields.
    """
    try:
        known = call_registry.call_behind(replacement)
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
        _cover(result, known.build(*args, **kwargs))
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
    publication = known.describe(*args, **kwargs)
    is_deferred = known.deferred and known.deferred(*args, **kwargs)
    if not (is_deferred or (publication and call_registry.would_hold(publication))):
        return publication
    stream.postponed()
    if publication:
        for listener in stream.listeners:
            listener.on_mocked_deferral(publication)
    return None


def _is_job_itself(body: object, publication: Publication) -> bool:
    """A test may run the job inline, as an eager mode does."""
    body = call_registry.unproxied(body)
    if body is None or call_registry.method(body, "__call__"):
        return False
    return body is publication.task or body is publication.function


def _cover(replacement: Any, original: object, place: str | None = None) -> None:
    """Find the mocks in a replacement, and name the hand-written parts that hide an enqueue."""
    if (mock := mock_in(replacement)) is not None:
        remember(mock, original)
    if not _may_enqueue(original):
        return
    if mock is not None:
        # Those that were given a name, or that are no mocks, do not know their parent.
        names = [name for name in vars(mock) if name != "method_calls"]
    else:
        names = _names_in(replacement)
    if hidden := _hidden(replacement, original, names, _MODULE_THEN_TASK):
        kind = call_registry.kind_of(replacement).__name__
        stream.blind_spot(f"{place or 'a queue'} was replaced by a {kind}, hiding {hidden[0]}()")


def _may_enqueue(original: object) -> bool:
    is_decorated_job = inspect.isfunction(original) and "delay" in vars(original)
    return (
        issubclass(type(original), ModuleType)
        or call_registry.is_declared(original)
        or is_decorated_job
    )


def _names_in(fake: Any) -> list[str]:
    if issubclass(type(fake), ModuleType) or call_registry.is_declared(fake):
        return []
    own = list(object.__dir__(fake))
    return [*own, *vars(fake)] if call_registry.is_class(fake) else own


def _hidden(fake: Any, original: object, names: list[str], depth: int) -> list[str]:
    hidden = []
    for name in names:
        if name.startswith("_") or (real := call_registry.attribute(original, name)) is None:
            continue
        part = inspect.getattr_static(fake, name, None)
        if mock_in(part) is not None:
            remember(part, real)
        elif isinstance(call_registry.known_call(real), call_registry.EnqueueMethod):
            if call_registry.known_call(part) is None:
                hidden.append(name)
        elif depth > 1:
            inner = _hidden(part, real, _names_in(part), depth - 1)
            hidden += [f"{name}.{attribute}" for attribute in inner]
    return hidden


def _replaced(owner: Any, name: str, previous: Any) -> None:
    """Whoever replaced it puts `previous` back, which also removes what is installed here."""
    with or_blind_spot(f"what a test put in place of {name}"):
        _follow_replacement(owner, name, previous)


def _follow_replacement(owner: Any, name: str, previous: Any) -> None:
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
        _cover(new, original, _place(owner, name))
        return
    known = call_registry.known_call(original)
    if known is None or not callable(new) or call_registry.is_class(new):
        if known and call_registry.is_class(new) and isinstance(known, BuilderMethod):
            original = known.build()
        _cover(new, original, _place(owner, name))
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
        with _standing_in(observer, function, args, kwargs) as note:
            return note(function(*args, **kwargs))

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        with _standing_in(observer, function, args, kwargs) as note:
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


def _attach_to_mock(name: str, patches: Patches) -> None:
    """This covers pytest-mock too. `_patch` shows what a mock replaces."""
    module = sys.modules[name]
    patches.wrap(module._patch, "__enter__", _entering)
    patches.wrap(module.CallableMixin, "_execute_mock_call", _calling)
    patches.wrap(module.AsyncMockMixin, "_execute_mock_call", _awaiting)


def _entering(original: Function) -> Function:
    def enter(patcher: Any) -> Any:
        result = original(patcher)
        _replaced(patcher.target, patcher.attribute, patcher.temp_original)
        return result

    return enter


def _body(called: Any) -> object:
    effect = called.side_effect
    return called._mock_wraps if effect is None else effect


def _calling(original: Function) -> Function:
    def call(called: Any, /, *args: Any, **kwargs: Any) -> Any:
        with _standing_in(called, _body(called), args, kwargs) as note:
            return note(original(called, *args, **kwargs))

    return call


def _awaiting(original: Function) -> Function:
    async def call(called: Any, /, *args: Any, **kwargs: Any) -> Any:
        with _standing_in(called, _body(called), args, kwargs) as note:
            return note(await original(called, *args, **kwargs))

    return call


def _attach_to_monkeypatch(patches: Patches) -> None:
    patches.wrap(sys.modules["_pytest.monkeypatch"].MonkeyPatch, "setattr", _setting)


def _setting(original: Function) -> Function:
    def set_attribute(monkeypatch: Any, /, *args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        original(monkeypatch, *args, **kwargs)
        with or_blind_spot("what a monkeypatch.setattr replaced"):
            owner, name, previous = monkeypatch._setattr[-1][:3]
            # pytest keeps only what it has to put back, which an inherited attribute is not.
            is_marker = type(previous).__module__.startswith("_pytest.")
            _replaced(owner, name, _inherited(owner, name) if is_marker else previous)

    return set_attribute


def _inherited(owner: Any, name: str) -> object:
    if inspect.isclass(owner):
        return next((vars(base)[name] for base in owner.__mro__[1:] if name in vars(base)), None)
    found = inspect.getattr_static(type(owner), name, None)
    return MethodType(found, owner) if type(found) is FunctionType else found


def _attach_to_assignments(patches: Patches) -> None:
    """For `task.delay = Mock()`, which no patching tool sees."""
    watched: set[type] = set()

    def watch(kind: type) -> None:
        if kind not in watched and not is_sealed(kind):
            watched.add(kind)
            _watch(patches, kind)

    for kind in list(call_registry.methods):
        watch(kind)
    call_registry.class_watchers.append(watch)
    patches.on_undo(lambda: call_registry.class_watchers.remove(watch))


def _watch(patches: Patches, kind: Any) -> None:
    own = vars(kind).get("__setattr__")

    def assign(instance: Any, name: str, value: object) -> None:
        if own:
            own(instance, name, value)
        else:
            super(kind, instance).__setattr__(name, value)
        if name in call_registry.methods.get(kind, ()) and mock_in(value) is not None:
            with or_blind_spot(f"a mock assigned to {kind.__name__}.{name}"):
                remember(value, call_registry.method(instance, name))

    patches.set(kind, "__setattr__", assign)


MOCKS = (
    Probe("unittest.mock", "unittest.mock", partial(_attach_to_mock, "unittest.mock")),
    Probe("mock", "mock.mock", partial(_attach_to_mock, "mock.mock")),
    Probe("pytest", "_pytest.monkeypatch", _attach_to_monkeypatch),
    Probe("unittest.mock", "unittest.mock", _attach_to_assignments),
)
