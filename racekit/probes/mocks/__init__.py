"""Recovers the enqueues that a test hides behind a mock. It needs the queue probes beside it."""

from racekit.probes.registry import Probe

MOCKS = (
    Probe("unittest.mock", "unittest.mock", "mocks.unittest_mock"),
    Probe("mock", "mock.mock", "mocks.backport"),
    Probe("pytest", "_pytest.monkeypatch", "mocks.monkeypatch"),
    Probe("unittest.mock", "unittest.mock", "mocks.assignment"),
)
