"""`--racekit-prove`: after the last test, and before its session's fixtures go, run some again."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import pytest
from _pytest.runner import runtestprotocol

from racekit.guard.guard import Guard
from racekit.guard.results import Results
from racekit.probes import stream
from racekit.prove import job_sandbox
from racekit.prove.candidates import Candidates
from racekit.prove.confinement import jobs
from racekit.prove.copies.store import Copies
from racekit.prove.real_worker import WORKS_ELSEWHERE
from racekit.prove.rerun import Rerun
from racekit.prove.seed_rows import SeedRows, flushes
from racekit.testing.session_fixtures import SessionFixtures


class Proving:
    def __init__(self, guard: Guard, config: pytest.Config) -> None:
        self.proven = Results()
        self.rerun: Rerun | None = None
        self._candidates: Candidates[pytest.Item] = Candidates(guard)
        self._seed_rows = SeedRows()
        self._seeded: Copies | None = None
        self._flushed = False
        self._session_fixtures = SessionFixtures()
        config.pluginmanager.register(self._session_fixtures, "racekit-session-fixtures")
        job_sandbox.note_network_use()
        jobs.note_temporary_folders()

    def consider(self, item: pytest.Item, results: Results) -> None:
        fixtures, obstacle = getattr(item, "fixturenames", ()), None
        if "real_worker" in fixtures:
            obstacle = WORKS_ELSEWHERE
        elif "race" in fixtures:
            obstacle = "it uses race, which runs the job itself. Read that test's result"
        self._candidates.consider(
            item, item.nodeid, results, needs_seed_rows=not self._flushed, obstacle=obstacle
        )

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: Any, nextitem: Any) -> Generator[None, Any, Any]:
        session = item.session
        if not self._flushed and flushes(item):
            self._flushed = True
            if self._candidates:
                self._seeded = Copies()
                item.config.add_cleanup(self._seeded.close)
                self._seed_rows.keep_in(self._seeded)
        with self._keeping_session_fixtures(session):
            with stream.listening(self._seed_rows):
                result = yield
            last = nextitem is None or session.shouldfail or session.shouldstop
            if not (last and self._candidates):
                return result
            _tear_down(item, up_to=session)
            for end in self._session_fixtures.endings_before(self._candidates.tests):
                _as_teardown(item, end)
            self.proven = self._candidates.prove(self._run_again, self._seeded)
        _tear_down(item, up_to=None)
        return result

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        try:
            return (yield)
        finally:
            if self.rerun:
                self.rerun.on_test_end()

    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> None:
        """Hide a rerun's failure from the run and from `--pdb`. Without its job, it is expected."""
        if self.rerun and call.excinfo:
            self.rerun.failure = self.rerun.failure or call.excinfo.exconly(tryshort=True)
            # A subtest's report is logged even now. A failed set-up must still stop the test.
            if call.when != "setup":
                call.excinfo = None

    @contextmanager
    def _keeping_session_fixtures(self, session: Any) -> Iterator[None]:
        """Keep the session's fixtures, and so the test database, until the proofs have run.

        pytest ends them after the last test or at `-x`. No hook can prevent that at `-x`, where
        pytest discards the `nextitem` that it was given, so this replaces its teardown method.
        """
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
        self.rerun = rerun
        try:
            with rerun.running(), self._session_fixtures.ending_new_ones(item.session):
                runtestprotocol(item, log=False, nextitem=item.session)
        finally:
            self.rerun = None


def _tear_down(item: Any, *, up_to: Any) -> None:
    _as_teardown(item, partial(item.session._setupstate.teardown_exact, up_to))


def _as_teardown(item: Any, teardown: Callable[[], None]) -> None:
    """A fixture that fails here is an error of the last test, as it is without the proofs."""
    call = pytest.CallInfo.from_call(teardown, "teardown", (KeyboardInterrupt,))
    if call.excinfo:
        item.ihook.pytest_runtest_logreport(report=pytest.TestReport.from_item_and_call(item, call))
