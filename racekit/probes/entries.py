"""Probes for where work starts: a request arrives, a task begins, or a thread is handed work.

A new thread or greenlet, or work for a pool of threads, borrows the transactions that are open
where it starts, so that its callbacks wait for them.
"""

from __future__ import annotations

import inspect
import sys
import threading
from typing import Any

from racekit.probes import context, stacks, stream
from racekit.probes.context import Work
from racekit.probes.patches import Function, Patches
from racekit.probes.units import as_async_request, as_request


def attach_to_django(patches: Patches) -> None:
    """A request to Django, from a server or from the test client."""
    from django.core.handlers.base import BaseHandler

    patches.wrap(BaseHandler, "get_response", as_request)
    patches.wrap(BaseHandler, "get_response_async", as_async_request)
    patches.wrap(BaseHandler, "make_view_atomic", _name_the_setting)


def _name_the_setting(original: Function) -> Function:
    """Marks the blocks that ATOMIC_REQUESTS adds, so that a report can name the setting."""
    from django.db.transaction import Atomic

    def make_view_atomic(handler: Any, view: Any) -> Any:
        layer = wrapped = original(handler, view)
        while layer is not view and inspect.isfunction(layer) and hasattr(layer, "__wrapped__"):
            for cell in layer.__closure__ or ():
                if isinstance(cell.cell_contents, Atomic):
                    cell.cell_contents._racekit_setting = "ATOMIC_REQUESTS"
            layer = layer.__wrapped__
        return wrapped

    return make_view_atomic


def attach_to_flask(patches: Patches) -> None:
    """A request to Flask."""
    from flask.app import Flask

    patches.wrap(Flask, "wsgi_app", as_request)


def attach_to_starlette(patches: Patches) -> None:
    """A request to Starlette or FastAPI, seen at the middleware that both put outermost."""
    from starlette.background import BackgroundTask
    from starlette.middleware.errors import ServerErrorMiddleware

    patches.wrap(ServerErrorMiddleware, "__call__", _as_request)
    patches.wrap(BackgroundTask, "__init__", _noting_the_stack)
    patches.wrap(BackgroundTask, "__call__", _below_its_scheduler)


def _as_request(original: Function) -> Function:
    entering = as_async_request(original)

    async def call(middleware: Any, scope: Any, receive: Any, send: Any) -> Any:
        # A mounted application has this middleware too, and serves the same request.
        fresh = scope["type"] != "lifespan" and "router" not in scope
        return await (entering if fresh else original)(middleware, scope, receive, send)

    return call


def _noting_the_stack(original: Function) -> Function:
    def init(task: Any, /, *args: Any, **kwargs: Any) -> None:
        original(task, *args, **kwargs)
        task._racekit_stack = stacks.capture()

    return init


def _below_its_scheduler(original: Function) -> Function:
    async def call(task: Any) -> Any:
        asked_at, runner = getattr(task, "_racekit_stack", []), context.running_task()
        outer = getattr(runner, "_racekit_loan", None)
        # It starts only now, so a transaction that has ended since `add_task` is nothing to it.
        if loan := runner and context.loan_for_task(_background_work(task, asked_at)):
            context.borrow(runner, loan)
        try:
            with stacks.scheduled_by(asked_at, call.__code__):
                return await original(task)
        finally:
            if loan:
                context.borrow(runner, outer)

    return call


def _background_work(task: Any, asked_at: stacks.Stack) -> Work:
    function, args = getattr(task, "func", task), getattr(task, "args", ())
    return Work("BackgroundTasks", function, args, asked_at=asked_at)


def attach_to_asyncio(patches: Patches, loop_class: type | None = None) -> None:
    """`asyncio.to_thread` and asgiref's `sync_to_async` both go through `run_in_executor`."""
    import asyncio

    loop_class = loop_class or asyncio.BaseEventLoop
    patches.wrap(loop_class, "run_in_executor", _share_transactions)
    patches.wrap(loop_class, "create_task", _adopt_task)


def attach_to_uvloop(patches: Patches) -> None:
    """uvloop's loop does not derive from asyncio's."""
    attach_to_asyncio(patches, sys.modules["uvloop"].Loop)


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
    context.adopt(task)
    if stream.on_handover and (
        loan := context.loan_for_task(Work("asyncio task", task.get_coro(), runner=task))
    ):
        context.borrow(task, loan)
    return task


def _shares_memory(executor: object) -> bool:
    """Any other executor must be able to pickle the function."""
    names = {cls.__name__ for cls in type(executor).__mro__}
    threaded = executor is None or names & {"ThreadPoolExecutor", "CurrentThreadExecutor"}
    return bool(threaded) and "InterpreterPoolExecutor" not in names


def _share_transactions(original: Function) -> Function:
    def run_in_executor(loop: Any, executor: Any, func: Any, *args: Any) -> Any:
        if _shares_memory(executor) and callable(func) and not inspect.iscoroutinefunction(func):
            func = context.as_errand(func)
        return original(loop, executor, func, *args)

    return run_in_executor


def attach_to_anyio(patches: Patches) -> None:
    """AnyIO's thread pool, where FastAPI runs sync dependencies, endpoints and background tasks."""
    from anyio._backends._asyncio import AsyncIOBackend

    original = AsyncIOBackend.run_sync_in_worker_thread.__func__

    async def run_sync_in_worker_thread(cls: Any, func: Any, *args: Any, **kwargs: Any) -> Any:
        return await original(cls, context.as_errand(func), *args, **kwargs)

    patches.set(AsyncIOBackend, "run_sync_in_worker_thread", classmethod(run_sync_in_worker_thread))


def attach_to_threading(patches: Patches) -> None:
    patches.wrap(threading.Thread, "start", _lend_to_runner)


def attach_to_executor(patches: Patches) -> None:
    executor = sys.modules["concurrent.futures.thread"].ThreadPoolExecutor
    patches.wrap(executor, "submit", _lend_to_function)


def attach_to_pool(patches: Patches) -> None:
    pool = sys.modules["multiprocessing.pool"].ThreadPool
    for name in ("apply_async", "_map_async", "imap", "imap_unordered"):
        patches.wrap(pool, name, _lend_to_function)


def attach_to_gevent(patches: Patches) -> None:
    greenlet = sys.modules["gevent"].Greenlet
    greenlet.add_spawn_callback(_lend_to)
    patches.on_undo(lambda: greenlet.remove_spawn_callback(_lend_to))


def attach_to_gevents_pool(patches: Patches) -> None:
    patches.wrap(sys.modules["gevent.threadpool"].ThreadPool, "spawn", _lend_to_function)


def attach_to_eventlet(patches: Patches) -> None:
    patches.wrap(sys.modules["eventlet.greenthread"].GreenThread, "__init__", _lend_to_runner)


def _lend_to(runner: object) -> None:
    way = "thread" if isinstance(runner, threading.Thread) else "greenlet"
    # Where a thread, a timer and gevent keep it. A subclass's own properties must not be run.
    kept = getattr(runner, "__dict__", {})
    functions = (kept.get(name) for name in ("_target", "function", "_run"))
    function = next((each for each in functions if each is not None), type(runner))
    args = kept.get("_args")
    work = Work(way, function, args if isinstance(args, tuple | list) else (), runner)
    context.borrow(runner, context.lend(work))


def _lend_to_runner(original: Function) -> Function:
    def start(runner: Any, /, *args: Any, **kwargs: Any) -> Any:
        _lend_to(runner)
        return original(runner, *args, **kwargs)

    return start


def _lend_to_function(original: Function) -> Function:
    def submit(pool: Any, /, *args: Any, **kwargs: Any) -> Any:
        # A pool of interpreters derives from the one of threads, but must pickle the function.
        if args and type(pool).__name__ != "InterpreterPoolExecutor":
            args = (context.on_loan(args[0], args[1:]), *args[1:])
        elif not args and "func" in kwargs:
            kwargs["func"] = context.on_loan(kwargs["func"])
        return original(pool, *args, **kwargs)

    return submit
