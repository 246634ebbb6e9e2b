"""`--racekit-prove`: after the last test, and before its session's fixtures go, run some again."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple

import pytest
from _pytest.runner import runtestprotocol

from racekit.findings import Kind
from racekit.guard.guard import Guard
from racekit.guard.results import GuardFinding, ProofOutcome, Results, settle
from racekit.probes import outside, registry, stream
from racekit.prove import job_sandbox
from racekit.prove.confinement import jobs
from racekit.prove.copies.privacy import in_private, open_copies
from racekit.prove.copies.store import Copies
from racekit.prove.databases import CannotProve
from racekit.prove.proofs import cannot_run, prove
from racekit.prove.real_worker import WORKS_ELSEWHERE
from racekit.prove.rerun import Rerun
from racekit.prove.seed_rows import SeedRows, flushes
from racekit.testing.session_fixtures import SessionFixtures

_MOST_TESTS_TRIED = 3
# After these outcomes the next test is tried: it may mock that call, or allow a second run.
_UNSETTLED = (ProofOutcome.CANNOT_RUN, ProofOutcome.REFUSED_CONNECTION)


class _Candidate(NamedTuple):
    finding: GuardFinding
    test: pytest.Item
    needs_seed_rows: bool
    """It ran before any test had emptied the tables."""


class Proving:
    def __init__(self, guard: Guard, config: pytest.Config) -> None:
        self.proven = Results()
        self.rerun: Rerun | None = None
        self._guard = guard
        self._candidates: list[_Candidate] = []
        self._test_functions: defaultdict[object, set[str]] = defaultdict(set)
        self._seed_rows = SeedRows()
        self._seeded: Copies | None = None
        self._flushed = False
        self._session_fixtures = SessionFixtures()
        config.pluginmanager.register(self._session_fixtures, "racekit-session-fixtures")
        job_sandbox.note_network_use()
        jobs.note_temporary_folders()

    def consider(self, item: pytest.Item, results: Results) -> None:
        """Keep, for each finding, the first few tests in which it did not roll back."""
        # The cases of one parametrised function tend to meet the same obstacle.
        function = item.nodeid.partition("[")[0]
        for finding in results.unallowed:
            kept = self._test_functions[finding.evidence.key, finding.certainty]
            wanted = function not in kept and len(kept) < _MOST_TESTS_TRIED
            if wanted and finding.kind is Kind.LATENT:
                kept.add(function)
                self._candidates.append(_Candidate(deepcopy(finding), item, not self._flushed))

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
            for end in self._session_fixtures.endings_before([c.test for c in self._candidates]):
                _as_teardown(item, end)
            self._prove([c for c in self._candidates if c.needs_seed_rows], self._seeded)
            self._prove([c for c in self._candidates if not c.needs_seed_rows], None)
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

    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> None:
        """Hide a rerun's failure from the run and from `--pdb`. Without its job, it is expected."""
        if self.rerun and call.excinfo:
            self.rerun.failure = self.rerun.failure or call.excinfo.exconly(tryshort=True)
            # A subtest's report is logged even now. A failed set-up must still stop the test.
            if call.when != "setup":
                call.excinfo = None

    def _prove(self, candidates: list[_Candidate], copies: Copies | None) -> None:
        if not candidates:
            return
        with ExitStack() as exits:
            exits.enter_context(registry.probing(outside.MAIL))
            try:
                privacy = exits.enter_context(in_private(exits.enter_context(open_copies(copies))))
            except CannotProve as obstacle:
                for finding, _, _ in candidates:
                    settle(finding, cannot_run(str(obstacle)))
                    self.proven.add(finding)
                return
            for finding, test, _ in candidates:
                tried = self.proven.findings.get(finding.evidence.key)
                if (
                    tried
                    and tried.evidence.proof
                    and tried.evidence.proof.outcome not in _UNSETTLED
                ):
                    continue
                run_test = partial(self._run_again, test)
                settle(finding, prove(self._guard, finding, privacy, run_test))
                self.proven.add(finding)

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
        fixtures = getattr(item, "fixturenames", ())
        if "real_worker" in fixtures:
            raise CannotProve(WORKS_ELSEWHERE)
        if "race" in fixtures:
            raise CannotProve("it uses race, which runs the job itself. Read that test's result")
        # A unittest case is used up by its run, and pytest makes a new one only if it has none.
        for name in ("_instance", "_obj") if getattr(item, "cls", None) else ():
            vars(item).pop(name, None)
        self.rerun = rerun
        try:
            with (
                self._guard.discarding(),
                self._session_fixtures.ending_new_ones(item.session),
                stream.listening(rerun),
            ):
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
