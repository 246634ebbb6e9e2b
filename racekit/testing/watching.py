"""The pytest hooks that run while the guard is attached."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import pytest

from racekit.errors import RacekitError
from racekit.guard.guard import Guard
from racekit.guard.results import GuardFinding
from racekit.probes.patches import Function, Patches
from racekit.reports import guard_text
from racekit.rule.allowing import Allowance
from racekit.testing import blocks
from racekit.testing.options import MODES
from racekit.testing.reporting import ATTACHED_RESULTS, DESELECTED, Reporting
from racekit.testing.run import GuardedRun, GuardOptions

if TYPE_CHECKING:
    from racekit.testing.proving import Proving

_NAME = "racekit-watching"


class Watching:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._run: GuardedRun | None = None
        self._proving: Proving | None = None
        self._unsafe: list[GuardFinding] = []
        self._in_test = False
        self._process = os.getpid()
        self.strict = False
        """The current test asked for the rule, whatever the mode and the baseline say."""
        with _as_usage_error():
            self.guard = Guard(config.rootpath)
        exits = ExitStack()
        config.add_cleanup(exits.close)
        exits.enter_context(self.guard.attached())
        exits.enter_context(blocks.activated(self.guard))
        patches = Patches()
        exits.callback(patches.undo)
        patches.wrap(pytest.FixtureRequest, "getfixturevalue", self._fixtures_apart)

    @classmethod
    def of(cls, config: pytest.Config) -> Watching:
        watching = config.pluginmanager.get_plugin(_NAME)
        if not isinstance(watching, cls):
            watching = cls(config)
            config.pluginmanager.register(watching, _NAME)
        return watching

    def report_on_everything(self) -> None:
        config, option = self._config, self._config.option
        mode = option.racekit_mode or config.getini("racekit_mode").lower()
        if mode not in MODES:
            raise pytest.UsageError(f"racekit_mode is fail or report, not {mode!r}.")
        options = GuardOptions.among(vars(option) | {"racekit_mode": mode})
        with _as_usage_error():
            self._run = GuardedRun(self.guard, options)
            _check_root_directory(config, options)
        if option.racekit_prove:
            from racekit.testing import proving

            self._proving = proving.Proving(self.guard, config)
            config.pluginmanager.register(self._proving, "racekit-proving")
        if not hasattr(config, "workerinput"):
            config.pluginmanager.register(Reporting(config, self._run), "racekit-reporting")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        self.strict, self._unsafe = False, []
        self._read_markers(item)
        yield from self._as_unit("fixture")
        # A fixture may have added one. And other plugins' teardown counts on their set-up.
        if not self._read_markers(item):
            message = 'write @pytest.mark.racekit_allow(reason="...") with an optional job="..."'
            pytest.fail(message, pytrace=False)

    def _fixtures_apart(self, original: Function) -> Function:
        """A test can ask for a fixture in mid-run. A hook for this would cost every fixture."""
        as_fixture = self.guard.as_unit("fixture")(original)

        def get_value(request: Any, argname: str) -> Any:
            __tracebackhide__ = True
            return (as_fixture if self._in_test else original)(request, argname)

        return get_value

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        # xdist does not pass this hook on from its workers.
        if items and hasattr(self._config, "workeroutput"):
            self._config.workeroutput[DESELECTED] = True

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        late = self.guard.collect()
        if self._proving:
            late.merge(self._proving.proven)
        late.blind_spots |= self.guard.problems()
        if (output := getattr(self._config, "workeroutput", None)) is not None:
            output[ATTACHED_RESULTS] = late.to_plain()
        elif self._run:
            self._run.results.merge(late)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        yield from self._as_unit("test")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self) -> Generator[None, None, None]:
        yield from self._as_unit("fixture")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        rerunning = self._proving and self._proving.rerun
        # Totals go out at the end of the run, which a test in a fork of its own never reaches.
        is_due = self.guard.has_news or self._unsafe or os.getpid() != self._process
        if rerunning or not is_due:
            return report
        results = self.guard.collect()
        if self._proving:
            self._proving.consider(item, results)
        if self.strict:
            self._unsafe += results.unallowed
        elif self._run:
            self._unsafe += self._run.failing(results)
        # Failing here, not at the enqueue, is what no `except` in the application can swallow.
        if self._unsafe and report.when != "setup":
            self._fail(report)
        if results and self._run:
            setattr(report, ATTACHED_RESULTS, results.to_plain())
        return report

    def _as_unit(self, kind: Literal["test", "fixture"]) -> Generator[None, Any, Any]:
        unit, self._in_test = self.guard.begin(kind), kind == "test"
        try:
            return (yield)
        finally:
            self._in_test = False
            self.guard.end(unit)

    def _read_markers(self, item: pytest.Item) -> bool:
        """Whether they are all well formed."""
        self.guard.test_allowances = []
        try:
            for marker in item.iter_markers("racekit_allow"):
                self.guard.test_allowances.append(Allowance(*marker.args, **marker.kwargs))
        except (TypeError, RacekitError):
            return False
        return True

    def _fail(self, report: pytest.TestReport) -> None:
        unsafe, self._unsafe = list({one.evidence.key: one for one in self._unsafe}.values()), []
        # The summary leaves out what only a strict test fails on.
        summed_up = not (self.strict or self._config.option.no_summary)
        message = guard_text.failure(unsafe, self.guard.project, brief=summed_up)
        if report.passed and not hasattr(report, "wasxfail"):
            report.outcome, report.longrepr = "failed", message
        else:
            report.sections.append(("racekit", message))


def _check_root_directory(config: pytest.Config, options: GuardOptions) -> None:
    """pytest chooses it before it knows a plugin's options, and takes their files for tests."""
    given = config.invocation_params
    for option, name in vars(options).items():
        if option == "mode" or name not in given.args or config.option.inifilename:
            continue
        file = Path(os.path.normpath(given.dir / name))
        outside = not file.is_relative_to(given.dir)
        if outside and file.exists() and file.is_relative_to(config.rootpath):
            raise RacekitError(
                f"pytest looked for its configuration beside {name}, and not in this directory. "
                f"Write --racekit-{option}={name}, with the equals sign."
            )


@contextmanager
def _as_usage_error() -> Iterator[None]:
    try:
        yield
    except RacekitError as error:
        raise pytest.UsageError(f"racekit: {error}") from None
