"""Gathers results from test reports, which is how they cross from xdist workers, and sums up."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import pytest

from racekit.errors import RacekitError
from racekit.guard import text
from racekit.guard.results import Results
from racekit.guard.run import Run
from racekit.guard.summary import Summary
from racekit.output import write_text
from racekit.reports.html.guard import as_html

ATTACHED_RESULTS = "racekit_results"
_NARROWING_OPTIONS = ("keyword", "markexpr", "deselect", "ignore", "ignore_glob", "lf", "stepwise")


class Reporting:
    def __init__(self, config: pytest.Config, run: Run) -> None:
        self._config, self._run = config, run
        self._summary: Summary | None = None
        self._error: RacekitError | None = None
        self._complete = True

    def pytest_deselected(self) -> None:
        self._complete = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # Taken off, since pytest keeps every report until the end.
        if plain := vars(report).pop(ATTACHED_RESULTS, None):
            self._run.results.merge(Results.from_plain(plain), report.nodeid)
        if report.skipped and not hasattr(report, "wasxfail"):
            self._run.skipped_some = True

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if plain := getattr(node, "workeroutput", {}).get(ATTACHED_RESULTS):
            self._run.results.merge(Results.from_plain(plain))

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if self._config.option.collectonly:
            return
        try:
            self._summary = self._run.finish(complete=exitstatus == 0 and self._ran_everything())
            if self._run.html_file:
                write_text(self._run.html_file, as_html(self._summary))
        except RacekitError as error:
            self._error, session.exitstatus = error, pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._error:
            terminalreporter.write_line(f"racekit: {self._error}", red=True)
        if (summary := self._summary) is None:
            return
        terminalreporter.write_sep("=", "racekit")
        for line in text.report(summary, everything=self._config.option.verbose > 0):
            terminalreporter.write_line(line)
        colour = "red" if summary.new else "yellow" if summary.inconclusive else "green"
        terminalreporter.write_line(text.verdict(summary), bold=True, **{colour: True})

    def _ran_everything(self) -> bool:
        config = self._config
        if not self._complete or any(getattr(config.option, o, None) for o in _NARROWING_OPTIONS):
            return False
        here = config.invocation_params.dir
        given = [Path(here, argument).resolve() for argument in config.args]
        whole = [config.rootpath / path for path in config.getini("testpaths") or ["."]]
        return all(any(path.resolve().is_relative_to(top) for top in given) for path in whole)
