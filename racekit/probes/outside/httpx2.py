"""httpx2, which has the same clients as httpx."""

from racekit.probes.outside import httpx
from racekit.probes.patches import Patches


def attach(patches: Patches) -> None:
    httpx.attach(patches, "httpx2")
