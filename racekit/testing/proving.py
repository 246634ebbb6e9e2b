"""`--racekit-prove`: after the last test, and before its session's fixtures go, run some again."""

from __future__ import annotations

import copy
from collections.abc import Generator, Iterator
from contextlib import contextmanager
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
from racekit.prove.seed_rows import SeedRows, flushes


class Proving:
    def __init__(self, guard: Guard) -> None:
        self.proven = Results()
        self.rerun: Rerun | None = None
        self._guard = guard
        self._candidates: dict[object, tuple[Violation, pytest.Item]] = {}
        self._seed_rows = SeedRows()
        self._before_flush: int | None = None
        """How many of the candidates were found before a test first emptied the tables."""
        isolation.note_network_use()

    def consider(self, item: pytest.Item, results: Results) -> None:
        """Keep, for each finding, the first test in which its transaction did not roll back."""
        for key, violation in results.violations.items():
            if violation.kind is Kind.LATENT and not violation.allowed_because:
                self._candidates.setdefault(key, (copy.deepcopy(violation), item))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: Any, nextitem: Any) -> Generator[None, Any, Any]:
        session = item.session
        if self._before_flush is None and flushes(item):
            self._before_flush = len(self._candidates)
            if self._candidates:
                self._seed_rows.keep()
        with self._keeping_session_fixtures(session):
            with stream.listening(self._seed_rows):
                result = yield
            last = nextitem is None or session.shouldfail or session.shouldstop
            if not (last and self._candidates):
                return result
            _tear_down(item, up_to=session)
            candidates, seeded = list(self._candidates.values()), self._before_flush or 0
            with self._seed_rows.put_back():
                self._prove(candidates[:seeded])
            self._prove(candidates[seeded:])
        self._candidates.clear()
        _tear_down(item, up_to=None)
        return result

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        try:
            return (yield)
        finally:
            if self.rerun:
                self.rerun.on_test_end()

    def _prove(self, candidates: list[tuple[Violation, pytest.Item]]) -> None:
        with registry.probing(outside.MAIL):
            for violation, test in candidates:
                violation.settle(prove(self._guard, violation, partial(self._run_again, test)))
                self.proven.add(violation)

    @contextmanager
    def _keeping_session_fixtures(self, session: Any) -> Iterator[None]:
        """pytest ends them, and so the test database, after the last test or at `-x`."""
        state, original = session._setupstate, session._setupstate.teardown_exact

        def teardown_exact(nextitem: Any) -> None:
            original(nextitem or (session if self._candidates else None))

        state.teardown_exact = teardown_exact
        try:
            yield
        finally:
            state.teardown_exact = original

    def _run_again(self, item: Any, rerun: Rerun) -> None:
        # A unittest case is used up by its run, and pytest makes a new one only if it has none.
        for name in ("_instance", "_obj") if getattr(item, "cls", None) else ():
            vars(item).pop(name, None)
        self.rerun, options = rerun, item.config.option
        # Without its job the test tends to fail, and pytest's own traceback is slow to make.
        style, options.tbstyle = options.tbstyle, "native"
        try:
            with self._guard.diverting(Results(), counted=False), stream.listening(rerun):
                reports = runtestprotocol(item, log=False, nextitem=item.session)
            crashes = (getattr(report.longrepr, "reprcrash", None) for report in reports)
            rerun.failure = next((crash.message for crash in crashes if crash), None)
        finally:
            self.rerun, options.tbstyle = None, style
            rerun.restore()


def _tear_down(item: Any, *, up_to: Any) -> None:
    """A fixture that fails here is an error of the last test, as it is without the proofs."""
    teardown = partial(item.session._setupstate.teardown_exact, up_to)
    call = pytest.CallInfo.from_call(teardown, "teardown", (KeyboardInterrupt,))
    if call.excinfo:
        item.ihook.pytest_runtest_logreport(report=pytest.TestReport.from_item_and_call(item, call))
