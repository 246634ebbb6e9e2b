"""AnyIO's thread pool, where FastAPI runs sync dependencies, endpoints and background tasks."""

from __future__ import annotations

from typing import Any

from anyio._backends._asyncio import AsyncIOBackend

from racekit.probes.context import as_errand
from racekit.probes.patches import Patches


def attach(patches: Patches) -> None:
    original = AsyncIOBackend.run_sync_in_worker_thread.__func__

    async def run_sync_in_worker_thread(cls: Any, func: Any, *args: Any, **kwargs: Any) -> Any:
        return await original(cls, as_errand(func), *args, **kwargs)

    patches.set(AsyncIOBackend, "run_sync_in_worker_thread", classmethod(run_sync_in_worker_thread))
