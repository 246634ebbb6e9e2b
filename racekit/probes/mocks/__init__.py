"""Recovers the enqueues that a test hides behind a mock. It needs the queue probes beside it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from racekit.probes.patches import Patches
from racekit.probes.publications import Publication
from racekit.probes.queues import meanings
from racekit.probes.registry import Probe

MOCKS = (
    Probe("unittest.mock", "unittest.mock", "mocks.unittest_mock"),
    Probe("mock", "mock.mock", "mocks.backport"),
    Probe("pytest", "_pytest.monkeypatch", "mocks.monkeypatch"),
    Probe("unittest.mock", "unittest.mock", "mocks.assignment"),
)


def treat_as_enqueue(
    original_function: object,
    describe: Callable[[tuple[Any, ...], dict[str, Any]], Publication | None],
) -> Callable[[], None]:
    """Recover mocks of this function, and of its wrappers, until the result is called.

    For a method, `describe` gets the instance as the first argument.
    """
    patches = Patches()
    meaning = meanings.Enqueue(lambda *args, **kwargs: describe(args, kwargs))
    meanings.declare_function(patches, original_function, meaning)
    return patches.undo
