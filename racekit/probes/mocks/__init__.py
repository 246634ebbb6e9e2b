"""Recovers the enqueues that a test hides behind a mock. It needs the queue probes beside it."""

from racekit.probes.registry import Lazy, Probe

MOCKS = (
    Probe("unittest.mock", "unittest.mock", Lazy(f"{__name__}.unittest_mock")),
    Probe("mock", "mock.mock", Lazy(f"{__name__}.unittest_mock", "attach_to_backport")),
    Probe("pytest", "_pytest.monkeypatch", Lazy(f"{__name__}.monkeypatch")),
    Probe("unittest.mock", "unittest.mock", Lazy(f"{__name__}.assignment")),
)
