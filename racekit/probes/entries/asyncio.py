"""Where an event loop starts a task, or hands work to a thread.

`asyncio.to_thread` and asgiref's `sync_to_async` both go through `run_in_executor`.
"""

from __future__ import annotations

import asyncio
import inspect
import sys
from typing import Any

from racekit.probes.context import adopt, as_errand
from racekit.probes.patches import Function, Patches


def attach(patches: Patches, loop_class: type = asyncio.BaseEventLoop) -> None:
    patches.wrap(loop_class, "run_in_executor", _share_transactions)
    patches.wrap(loop_class, "create_task", _adopt_task)


def attach_to_uvloop(patches: Patches) -> None:
    """uvloop's loop does not derive from asyncio's."""
    attach(patches, sys.modules["uvloop"].Loop)


def _adopt_task(original: Function) -> Function:
    def create_task(*args: Any, **kwargs: Any) -> Any:
        # In a local, an eager task that has failed would form a cycle with its traceback.
        return _adopted(original(*args, **kwargs))

    return create_task


def _adopted(task: Any) -> Any:
    # In debug mode, a task tells which line created it.
    created_at = getattr(task, "_source_traceback", None)
    if created_at and created_at[-1].filename == __file__:
        del created_at[-1]
    adopt(task)
    return task


def _shares_memory(executor: object) -> bool:
    """Any other executor must be able to pickle the function."""
    names = {cls.__name__ for cls in type(executor).__mro__}
    threaded = executor is None or names & {"ThreadPoolExecutor", "CurrentThreadExecutor"}
    return bool(threaded) and "InterpreterPoolExecutor" not in names


def _share_transactions(original: Function) -> Function:
    def run_in_executor(loop: Any, executor: Any, func: Any, *args: Any) -> Any:
        if _shares_memory(executor) and callable(func) and not inspect.iscoroutinefunction(func):
            func = as_errand(func)
        return original(loop, executor, func, *args)

    return run_in_executor


def attach_to_anyio(patches: Patches) -> None:
    """AnyIO's thread pool, where FastAPI runs sync dependencies, endpoints and background tasks."""
    from anyio._backends._asyncio import AsyncIOBackend

    original = AsyncIOBackend.run_sync_in_worker_thread.__func__

    async def run_sync_in_worker_thread(cls: Any, func: Any, *args: Any, **kwargs: Any) -> Any:
        return await original(cls, as_errand(func), *args, **kwargs)

    patches.set(AsyncIOBackend, "run_sync_in_worker_thread", classmethod(run_sync_in_worker_thread))
