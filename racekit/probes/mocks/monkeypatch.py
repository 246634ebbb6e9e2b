"""pytest's `monkeypatch.setattr`."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from _pytest.monkeypatch import MonkeyPatch

from racekit.probes.mocks.replacing import replaced
from racekit.probes.patches import Function, Patches


def attach(patches: Patches) -> None:
    patches.wrap(MonkeyPatch, "setattr", _setting)


def _setting(original: Function) -> Function:
    def set_attribute(monkeypatch: Any, /, *args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        original(monkeypatch, *args, **kwargs)
        with suppress(Exception):
            replaced(*monkeypatch._setattr[-1][:3])

    return set_attribute
