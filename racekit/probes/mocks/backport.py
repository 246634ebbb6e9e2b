"""The `mock` package, which is unittest.mock under another name."""

import sys

from racekit.probes.mocks import unittest_mock
from racekit.probes.patches import Patches


def attach(patches: Patches) -> None:
    unittest_mock.attach(patches, sys.modules["mock.mock"])
