"""`captureOnCommitCallbacks`, the one way in which commit callbacks run under a test's wrapper."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db import connections
from django.test.testcases import TestCase

from racekit.probes.databases.django import link_of
from racekit.probes.patches import Patches


def attach(patches: Patches) -> None:
    original = TestCase.captureOnCommitCallbacks.__func__

    @contextmanager
    def capture(cls: Any, *, using: str = "default", execute: bool = False) -> Iterator[Any]:
        callbacks: list[object] = []
        try:
            with original(cls, using=using, execute=execute) as callbacks:
                yield callbacks
        finally:
            captured = set(map(id, callbacks))
            for hook in link_of(connections[using]).hooks:
                if id(hook.callback) in captured:
                    hook.captured, hook.ran = True, hook.ran or execute

    patches.set(TestCase, "captureOnCommitCallbacks", classmethod(capture))
