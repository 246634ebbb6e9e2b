"""`run_in_executor`, through which `asyncio.to_thread` and asgiref's `sync_to_async` also go."""

from __future__ import annotations

import asyncio
import inspect
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from racekit.probes.context import as_errand
from racekit.probes.patches import Function, Patches


def attach(patches: Patches) -> None:
    patches.wrap(asyncio.BaseEventLoop, "run_in_executor", _share_transactions)


def _share_transactions(original: Function) -> Function:
    def run_in_executor(loop: Any, executor: Any, func: Any, *args: Any) -> Any:
        # A process pool must be able to pickle the function.
        threaded = (
            executor is None
            or type(executor) is ThreadPoolExecutor
            or type(executor).__name__ == "CurrentThreadExecutor"
        )
        if threaded and callable(func) and not inspect.iscoroutinefunction(func):
            func = as_errand(func)
        return original(loop, executor, func, *args)

    return run_in_executor
