"""Gathers results from test reports, which is how they cross from xdist workers, and sums up."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pytest

from racekit.errors import RacekitError
from racekit.guard.results import Results
from racekit.guard.summary import Summary
from racekit.reports import guard_text
from racekit.testing.run import GuardedRun

ATTACHED_RESULTS, DESELECTED = "racekit_results", "racekit_deselected"
# These leave tests out without deselecting them.
_NARROWING_OPTIONS = ("ignore", "ignore_glob", "lf", "setuponly")


class Reporting:
    def __init__(self, config: pytest.Config, run: GuardedRun) -> None:
        self._config, self._run = config, run
        self._summary: Summary | None = None
        self._error: RacekitError | None = None
        self._deselected_some = self._skipped_some = False

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        self._deselected_some |= bool(items)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._skipped_some |= report.skipped

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # Taken off, since pytest keeps every report until the end.
        if plain := vars(report).pop(ATTACHED_RESULTS, None):
            self._run.results.merge(Results.from_plain(plain), report.nodeid)
        # An expected failure counts too, since it may stop short of the enqueue.
        self._skipped_some |= report.skipped

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        output = getattr(node, "workeroutput", {})
        self._deselected_some |= DESELECTED in output
        if plain := output.get(ATTACHED_RESULTS):
            self._run.results.merge(Results.from_plain(plain))

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if self._config.option.collectonly:
            return
        complete = exitstatus == 0 and self._ran_everything()
        try:
            self._summary = self._run.finish(complete=complete, skipped_some=self._skipped_some)
        except RacekitError as error:
            self._error, session.exitstatus = error, pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._error:
            terminalreporter.write_line(f"racekit: {self._error}", red=True)
        if (summary := self._summary) is None:
            return
        terminalreporter.write_sep("=", "racekit")
        for line in guard_text.report(summary, everything=self._config.option.verbose > 0):
            terminalreporter.write_line(line)
        colour = "red" if summary.new else "yellow" if summary.inconclusive else "green"
        terminalreporter.write_line(guard_text.verdict(summary), bold=True, **{colour: True})

    def _ran_everything(self) -> bool:
        config = self._config
        narrowed = any(getattr(config.option, name, None) for name in _NARROWING_OPTIONS)
        if narrowed or self._deselected_some:
            return False
        if config.args_source is pytest.Config.ArgsSource.TESTPATHS:
            return True
        here = config.invocation_params.dir
        given = [Path(here, argument).resolve() for argument in config.args]
        whole = [config.rootpath / path for path in config.getini("testpaths") or ["."]]
        return all(any(path.resolve().is_relative_to(top) for top in given) for path in whole)
