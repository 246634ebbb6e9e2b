"""`manage.py test --racekit-prove`: before the test databases go, run some tests again."""

from __future__ import annotations

import unittest
from collections.abc import Iterable
from typing import Any, NamedTuple

from django.db import connections
from django.test.utils import iter_test_cases

from racekit.guard.guard import Guard
from racekit.guard.results import Results
from racekit.probes.databases.django import link_of
from racekit.probes.patches import Function, Patches
from racekit.prove import job_sandbox
from racekit.prove.candidates import Candidates
from racekit.prove.confinement import jobs
from racekit.prove.copies.store import Copies
from racekit.prove.rerun import Rerun
from racekit.prove.seed_rows import SeedRows, is_flushing_class


class _Test(NamedTuple):
    cls: type[unittest.TestCase]
    method: str
    needs_seed_rows: bool


class DjangoProving:
    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._tests: dict[str, _Test] = {}
        self._seeded: Copies | None = None
        job_sandbox.note_network_use()
        jobs.note_temporary_folders()

    def before(self, suite: Any, aliases: Iterable[str], *, in_this_process: bool) -> None:
        """A suite forgets each test that it has run. Parallel workers flush only their clones."""
        flushed = False
        for case in iter_test_cases(suite):
            self._tests[case.id()] = _Test(type(case), case._testMethodName, not flushed)
            flushed |= in_this_process and is_flushing_class(type(case))
        if flushed:
            self._seeded, seed_rows = Copies(), SeedRows()
            for alias in aliases:
                connections[alias].ensure_connection()
                seed_rows.note(link_of(connections[alias]))
            seed_rows.keep_in(self._seeded)

    def close(self) -> None:
        if self._seeded:
            self._seeded.close()

    def prove(self, found: Iterable[tuple[str, Results]]) -> Results:
        candidates: Candidates[_Test] = Candidates(self._guard)
        for name, results in found:
            if test := self._tests.get(name):
                candidates.consider(test, name, results, needs_seed_rows=test.needs_seed_rows)
        return candidates.prove(_run_again, self._seeded)


def _run_again(test: _Test, rerun: Rerun) -> None:
    def ending(original: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                return original(*args, **kwargs)
            finally:
                rerun.on_test_end()

        return call

    patches, result = Patches(), unittest.TestResult()
    result.buffer = True
    patches.wrap(case := test.cls(test.method), "_callTestMethod", ending)
    patches.set(case, "_racekit_rerun", True)
    with rerun.running():
        # A suite sets the class and its module up, and tears them down.
        unittest.TestSuite([case]).run(result)
    for _, traceback in (result.errors + result.failures)[:1]:
        lines = traceback.splitlines()[1:]
        rerun.failure = next((line for line in lines if line[:1].strip()), None)
