"""`--racekit-prove`: after the last test, and before its session's fixtures go, run some again."""

from __future__ import annotations

import copy
from collections.abc import Generator
from functools import partial
from typing import Any

import pytest
from _pytest.runner import runtestprotocol

from racekit.findings import Kind
from racekit.guard.guard import Guard
from racekit.guard.results import Results, Violation
from racekit.probes import outside, registry, stream
from racekit.prove import isolation
from racekit.prove.proofs import prove
from racekit.prove.rerun import Rerun


class Proving:
    def __init__(self, guard: Guard) -> None:
        self.proven = Results()
        self.rerun: Rerun | None = None
        self._guard = guard
        self._candidates: dict[object, tuple[Violation, pytest.Item]] = {}
        isolation.note_network_use()

    def consider(self, item: pytest.Item, results: Results) -> None:
        """Keep, for each finding, the first test in which its transaction did not roll back."""
        for key, violation in results.violations.items():
            if violation.kind is Kind.LATENT and not violation.allowed_because:
                self._candidates.setdefault(key, (copy.deepcopy(violation), item))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: Any) -> bool | None:
        if nextitem is not None:
            return None
        # With the session as the next item, its fixtures, and so the test database, stay.
        item.ihook.pytest_runtest_protocol(item=item, nextitem=item.session)
        with registry.probing(outside.MAIL):
            for violation, test in self._candidates.values():
                violation.settle(prove(self._guard, violation, partial(self._run_again, test)))
                self.proven.add(violation)
        return True

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        try:
            return (yield)
        finally:
            if self.rerun:
                self.rerun.on_test_end()

    def _run_again(self, item: Any, rerun: Rerun) -> None:
        # A unittest case is used up by its run, and pytest makes a new one only if it has none.
        for name in ("_instance", "_obj") if getattr(item, "cls", None) else ():
            vars(item).pop(name, None)
        self.rerun = rerun
        try:
            with self._guard.diverting(Results(), counted=False), stream.listening(rerun):
                runtestprotocol(item, log=False, nextitem=item.session)
        finally:
            self.rerun = None
            rerun.restore()
