"""uvloop, which uvicorn prefers. Its loop does not derive from asyncio's."""

import uvloop

from racekit.probes.entries import asyncio
from racekit.probes.patches import Patches


def attach(patches: Patches) -> None:
    asyncio.attach(patches, uvloop.Loop)
