"""The guard for `manage.py test`: TEST_RUNNER = "racekit.testing.django.GuardRunner"."""

from __future__ import annotations

import json
import os
import sys
import tempfile
import unittest
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from django.core.management.base import CommandError
from django.test.runner import DiscoverRunner, ParallelTestSuite

from racekit.errors import RacekitError
from racekit.guard.guard import Guard
from racekit.guard.results import Results
from racekit.probes.patches import Function, Patches
from racekit.reports import guard_text
from racekit.testing import blocks
from racekit.testing.options import OPTIONS
from racekit.testing.run import GuardedRun, GuardOptions

if TYPE_CHECKING:
    from racekit.testing.django_proving import DjangoProving

# Under --parallel, workers learn the options from this, and leave their results beside them.
_FOLDER_VARIABLE = "RACEKIT_RUN_FOLDER"
_DEFAULT_PATTERNS = (None, "test*.py")
_until_the_worker_exits = ExitStack()


def _guard_spawned_worker() -> None:
    """Django calls this before it imports the project. A forked worker inherits the guard."""
    _until_the_worker_exits.enter_context(_guarding(Path(os.environ[_FOLDER_VARIABLE])))


class _ParallelSuite(ParallelTestSuite):  # type: ignore[misc]
    process_setup = _guard_spawned_worker


class GuardRunner(DiscoverRunner):  # type: ignore[misc]
    """To keep a runner of your own, inherit from both, with this one first."""

    parallel_test_suite = _ParallelSuite

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._racekit_options = GuardOptions.among(kwargs)
        self._ran_to_the_end = self._skipped_some = False
        self._wants_proofs = bool(kwargs.get("racekit_prove"))
        self._proving: DjangoProving | None = None
        self._proven = Results()
        super().__init__(*args, **kwargs)

    @classmethod
    def add_arguments(cls, parser: Any) -> None:
        super().add_arguments(parser)
        for flag, details in OPTIONS.items():
            parser.add_argument(flag, **details)

    def run_suite(self, suite: Any, **kwargs: Any) -> Any:
        proving = self._proving
        with ExitStack() as exits:
            if proving:
                exits.callback(proving.close)
                is_serial = not isinstance(suite, ParallelTestSuite)
                proving.before(suite, self.get_databases(suite), in_this_process=is_serial)
            result = super().run_suite(suite, **kwargs)
            # Here, since the test databases are about to be destroyed.
            if proving and (self.failfast or not result.shouldStop):
                self._proven = proving.prove(list(_found_in(Path(os.environ[_FOLDER_VARIABLE]))))
        # After Ctrl-C, the tests that ran may all have passed.
        self._ran_to_the_end = bool(result.testsRun) and not result.shouldStop
        self._skipped_some = bool(result.skipped or result.expectedFailures)
        return result

    def run_tests(self, test_labels: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            with _run_folder(self._racekit_options) as folder, _guarding(folder) as run:
                self._proving = _proving(run.guard) if self._wants_proofs else None
                failures = super().run_tests(test_labels, *args, **kwargs)
                for test, results in _found_in(folder):
                    run.results.merge(results, test)
                run.results.merge(self._proven)
                complete = self._ran_to_the_end and not (failures or test_labels or self._narrowed)
                summary = run.finish(complete=complete, skipped_some=self._skipped_some)
        except RacekitError as error:
            raise CommandError(f"racekit: {error}") from None
        lines = [
            *guard_text.report(summary, everything=self.verbosity > 1),
            guard_text.verdict(summary),
        ]
        print("\nracekit", *lines, sep="\n", file=sys.stderr)
        return failures

    @property
    def _narrowed(self) -> bool:
        chosen = self.tags or self.exclude_tags or self.test_name_patterns
        return bool(chosen) or self.pattern not in _DEFAULT_PATTERNS


def _proving(guard: Guard) -> DjangoProving:
    from racekit.testing.django_proving import DjangoProving

    return DjangoProving(guard)


def _found_in(folder: Path) -> Iterator[tuple[str, Results]]:
    for file in folder.glob("*.jsonl"):
        for test, plain in map(json.loads, file.read_text("utf-8").splitlines()):
            yield test, Results.from_plain(plain)


@contextmanager
def _run_folder(options: GuardOptions) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="racekit_results") as folder:
        Path(folder, "options.json").write_text(json.dumps(asdict(options)), "utf-8")
        os.environ[_FOLDER_VARIABLE] = folder
        try:
            yield Path(folder)
        finally:
            del os.environ[_FOLDER_VARIABLE]


@contextmanager
def _guarding(folder: Path) -> Iterator[GuardedRun]:
    guard = Guard(Path.cwd())
    run = GuardedRun(guard, GuardOptions(**json.loads((folder / "options.json").read_bytes())))

    def check(case: Any) -> None:
        # A proof's rerun counts for nothing.
        if getattr(case, "_racekit_rerun", False) or not (results := guard.collect()):
            return
        with (folder / f"{os.getpid()}.jsonl").open("a", encoding="utf-8") as file:
            print(json.dumps([case.id(), results.to_plain()]), file=file)
        if unsafe := run.failing(results):
            # With no traceback, which says nothing here and which --parallel cannot pickle.
            failure = case.failureException(guard_text.failure(unsafe, guard.project, brief=True))
            case._outcome.success = False
            case._outcome.result.addFailure(case, (type(failure), failure, None))

    def checked(original: Function) -> Function:
        def run_case(case: unittest.TestCase, *args: Any, **kwargs: Any) -> Any:
            # The first cleanup to be added is the last to run.
            case.addCleanup(check, case)
            return original(case, *args, **kwargs)

        return run_case

    patches = Patches()
    with guard.attached(), blocks.activated(guard):
        patches.wrap(unittest.TestCase, "run", checked)
        patches.wrap(unittest.TestSuite, "_handleClassSetUp", guard.as_unit("fixture"))
        for cls in (unittest.TestCase, unittest.IsolatedAsyncioTestCase):
            patches.wrap(cls, "_callTestMethod", guard.as_unit("test"))
        try:
            yield run
        finally:
            patches.undo()
