"""Remembers what a mock or a stand-in function replaced."""

from __future__ import annotations

import sys
from types import FunctionType
from typing import Any
from weakref import WeakKeyDictionary

from racekit.probes.enqueues import call_registry

# Kept on the mock, since hashing a MagicMock adds to its record of calls.
_ORIGINAL = "_racekit_original"
_functions: WeakKeyDictionary[Any, object] = WeakKeyDictionary()


def mock_in(value: Any) -> Any:
    """The mock itself, or the one behind an autospecced function, or None."""
    if type(value) is FunctionType:
        value = vars(value).get("mock")
    is_mock = any(base.__name__ == "NonCallableMock" for base in type(value).__mro__)
    return value if is_mock else None


def remember(replacement: Any, original: object) -> None:
    if type(replacement) is FunctionType and mock_in(replacement) is None:
        _functions[replacement] = original
    else:
        mock = mock_in(replacement)
        vars(replacement if mock is None else mock)[_ORIGINAL] = original


def reveal(value: Any) -> Any:
    """What production has in this place: None for a mock that stands for nothing known."""
    mock = mock_in(value)
    if mock is None:
        if type(value) is FunctionType:
            return _functions.get(value, value)
        return vars(value)[_ORIGINAL] if type(value) is Forwarder else value
    state = vars(mock)
    if _ORIGINAL in state:
        return state[_ORIGINAL]
    parent = state.get("_mock_new_parent")
    if parent is None:
        parent = state.get("_mock_parent")
    name = state.get("_mock_new_name") or state.get("_mock_name")
    if parent is not None and name and name != "()" and (owner := reveal(parent)) is not None:
        found = call_registry.attribute(owner, name)
        return None if mock_in(found) is mock else reveal(found)
    spec = state.get("_spec_class")
    return call_registry.Unbuilt(spec) if spec and call_registry.is_declared(spec) else None


def name_and_body(job: Any) -> tuple[str, Any]:
    """For a job that is a function or an import path: the path, and the function if loaded."""
    job = reveal(job) or "a mocked function"
    if isinstance(job, str):
        # Importing it is the worker's business.
        module, _, attribute = job.rpartition(".")
        return job, getattr(sys.modules.get(module), "__dict__", {}).get(attribute)
    named = job if hasattr(job, "__qualname__") else type(job)
    return f"{named.__module__}.{named.__qualname__}", job


class Forwarder:
    """Takes the calls of a callable object, and leaves its attributes to it."""

    def __init__(self, target: object, call: Any) -> None:
        vars(self).update(_racekit_target=target, _racekit_call=call)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._racekit_call(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_racekit_target"), name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._racekit_target, name, value)

    def __eq__(self, other: object) -> bool:
        return other is self or bool(self._racekit_target == other)

    def __hash__(self) -> int:
        return hash(self._racekit_target)
