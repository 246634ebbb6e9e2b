"""unittest.mock, and pytest-mock on top of it. `_patch` shows what a mock replaces."""

from __future__ import annotations

import sys
from typing import Any
from unittest import mock

from racekit.probes.mocks.calls import standing_in
from racekit.probes.mocks.replacing import replaced
from racekit.probes.patches import Function, Patches


def attach(patches: Patches, module: Any = mock) -> None:
    patches.wrap(module._patch, "__enter__", _entering)
    patches.wrap(module.CallableMixin, "_execute_mock_call", _calling)
    patches.wrap(module.AsyncMockMixin, "_execute_mock_call", _awaiting)


def attach_to_backport(patches: Patches) -> None:
    attach(patches, sys.modules["mock.mock"])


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
