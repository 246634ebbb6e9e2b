"""Runs the callbacks that a commit released: in order, and all of them, whichever fail."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from inspect import isawaitable
from typing import Any

Ready = deque[Callable[[], object]]

_background: set[Any] = set()


def run_all(ready: Ready) -> None:
    errors = []
    for callback in _take(ready):
        try:
            if isawaitable(result := callback()):
                finish(result)
        except _failures() as error:
            errors.append(error)
    _raise(errors)


async def await_all(ready: Ready) -> None:
    errors = []
    for callback in _take(ready):
        try:
            if isawaitable(result := callback()):
                await result
        except _failures() as error:
            errors.append(error)
    _raise(errors)


def finish(awaitable: Awaitable[object]) -> None:
    """Await from code that is not async, in whichever way this thread allows."""
    import asyncio

    async def wait() -> None:
        await awaitable

    greenlet = sys.modules.get("greenlet")
    if greenlet and getattr(greenlet.getcurrent(), "__sqlalchemy_greenlet_provider__", False):
        sys.modules["sqlalchemy.util"].await_only(wait())
    elif loop := asyncio.events._get_running_loop():
        # A blocking commit on the loop's own thread cannot wait for it.
        _background.add(task := loop.create_task(wait()))
        task.add_done_callback(_background.discard)
    elif asgiref := sys.modules.get("asgiref.sync"):
        asgiref.async_to_sync(wait)()
    else:
        asyncio.run(wait())


def _take(ready: Ready) -> list[Callable[[], object]]:
    # All at once: a callback that uses the connection must not set off the ones behind it.
    # By popping, since another thread that shares the connection may be taking them too.
    callbacks = []
    with suppress(IndexError):
        while ready:
            callbacks.append(ready.popleft())
    return callbacks


def _failures() -> tuple[type[BaseException], ...]:
    """A task is cancelled when its client hangs up, and the commit's jobs are still owed."""
    return Exception, getattr(sys.modules.get("asyncio"), "CancelledError", Exception)


def _raise(errors: list[BaseException]) -> None:
    if not errors:
        return
    cancellations = [error for error in errors if not isinstance(error, Exception)]
    if len(errors) > 1 and not cancellations:
        raise BaseExceptionGroup(
            "the transaction committed, but after-commit callbacks failed", errors
        )
    error = (cancellations or errors)[0]
    error.add_note("Raised by an after-commit callback: the transaction did commit.")
    raise error
