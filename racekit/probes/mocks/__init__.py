"""Probes for the tools that install mocks, which recover the enqueues that a test hides.

They need the queue probes beside them.
"""

from __future__ import annotations

import inspect
import sys
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from racekit.probes.enqueues import call_registry
from racekit.probes.enqueues.replacements import mock_in, remember
from racekit.probes.enqueues.wrapping import or_blind_spot
from racekit.probes.mocks.calls import standing_in
from racekit.probes.mocks.replacing import replaced
from racekit.probes.patches import Function, Patches
from racekit.probes.registry import Probe


def _attach_to_mock(name: str, patches: Patches) -> None:
    """This covers pytest-mock too. `_patch` shows what a mock replaces."""
    module = sys.modules[name]
    patches.wrap(module._patch, "__enter__", _entering)
    patches.wrap(module.CallableMixin, "_execute_mock_call", _calling)
    patches.wrap(module.AsyncMockMixin, "_execute_mock_call", _awaiting)


def _entering(original: Function) -> Function:
    def enter(patcher: Any) -> Any:
        result = original(patcher)
        replaced(patcher.target, patcher.attribute, patcher.temp_original)
        return result

    return enter


def _body(called: Any) -> object:
    effect = called.side_effect
    return called._mock_wraps if effect is None else effect


def _calling(original: Function) -> Function:
    def call(called: Any, /, *args: Any, **kwargs: Any) -> Any:
        with standing_in(called, _body(called), args, kwargs) as note:
            return note(original(called, *args, **kwargs))

    return call


def _awaiting(original: Function) -> Function:
    async def call(called: Any, /, *args: Any, **kwargs: Any) -> Any:
        with standing_in(called, _body(called), args, kwargs) as note:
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
            replaced(owner, name, _inherited(owner, name) if is_marker else previous)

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
        if kind not in watched:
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
