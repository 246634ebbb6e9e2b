"""pytest's `monkeypatch.setattr`."""

from __future__ import annotations

import inspect
from types import FunctionType, MethodType
from typing import Any

from _pytest.monkeypatch import MonkeyPatch

from racekit.probes.enqueues.wrapping import or_blind_spot
from racekit.probes.mocks.replacing import replaced
from racekit.probes.patches import Function, Patches


def attach(patches: Patches) -> None:
    patches.wrap(MonkeyPatch, "setattr", _setting)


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
