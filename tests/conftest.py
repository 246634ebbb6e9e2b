"""A PostgreSQL server for the whole session, and the rule that CI skips nothing."""

import os
from collections.abc import Generator, Iterator
from contextlib import ExitStack

import pytest

from racekit.deferral import tracking
from racekit.postgres.server import Scratch, Server
from racekit.postgres.sources import NoServerError, open_server

NO_DOCKER = "No Docker engine answers"


@pytest.fixture(scope="session")
def server() -> Iterator[Server]:
    """One for each xdist worker. A server that is there but fails is an error, not a skip."""
    with ExitStack() as stack:
        try:
            opened = stack.enter_context(open_server())
        except NoServerError as error:
            pytest.skip(str(error))
        yield opened


@pytest.fixture
def scratch(server: Server) -> Iterator[Scratch]:
    with server.scratch() as opened:
        yield opened


@pytest.fixture(scope="module", autouse=True)
def _uninstalled() -> Iterator[None]:
    """The fixes keep their probes for the life of the process, which here runs other modules."""
    yield
    tracking.uninstall()


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport() -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    _fail_skip_under_ci(report)
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report() -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    _fail_skip_under_ci(report)
    return report


def _fail_skip_under_ci(report: pytest.TestReport | pytest.CollectReport) -> None:
    under_ci = os.environ.get("CI", "").lower() in ("true", "1")
    # An expected failure also counts as skipped, but only a real skip has this tuple.
    if under_ci and report.skipped and isinstance(report.longrepr, tuple):
        _, _, reason = report.longrepr
        if NO_DOCKER not in reason:
            report.outcome = "failed"
            report.longrepr = f"Under CI only the lack of Docker may skip a test. {reason}"
