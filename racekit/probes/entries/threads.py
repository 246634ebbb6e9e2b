"""Where code starts a thread or a greenlet, or hands work to a pool of threads.

The new work borrows the transactions that are open there, so that its callbacks wait for them.
"""

from __future__ import annotations

import sys
import threading
from typing import Any

from racekit.probes import context
from racekit.probes.patches import Function, Patches


def attach(patches: Patches) -> None:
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
    context.borrow(runner, context.lend())


def _lend_to_runner(original: Function) -> Function:
    def start(runner: Any, /, *args: Any, **kwargs: Any) -> Any:
        _lend_to(runner)
        return original(runner, *args, **kwargs)

    return start


def _lend_to_function(original: Function) -> Function:
    def submit(pool: Any, /, *args: Any, **kwargs: Any) -> Any:
        # A pool of interpreters derives from the one of threads, but must pickle the function.
        if args and type(pool).__name__ != "InterpreterPoolExecutor":
            args = (context.on_loan(args[0]), *args[1:])
        elif not args and "func" in kwargs:
            kwargs["func"] = context.on_loan(kwargs["func"])
        return original(pool, *args, **kwargs)

    return submit
