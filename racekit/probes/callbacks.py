"""Commit callbacks. Those that a transaction's end released all run, in order, whichever fail."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from inspect import isawaitable
from typing import TYPE_CHECKING, Any

from racekit.probes import transactions

if TYPE_CHECKING:
    from racekit.probes.links import Link

Ready = deque[Callable[[], object]]

released_at: ContextVar[int] = ContextVar("racekit_released_at", default=0)
"""Inside a commit callback: a number above that of every transaction older than the callback."""
_background: set[Any] = set()


@dataclass(eq=False, slots=True, weakref_slot=True)
class CommitHook:
    """A callback that the application gave to its framework's own `on_commit`."""

    callback: object
    link: Link
    ran: bool = False
    robust: bool = False
    """An error in it does not stop the callbacks behind it."""
    dropped_by: str | None = None
    """The type of an earlier callback's error, which kept this one from running."""
    captured: bool = False
    """A test took it, and may call it by hand."""


@contextmanager
def releasing() -> Iterator[None]:
    """The block runs commit callbacks, which have done their waiting."""
    token = released_at.set(next(transactions.numbers))
    try:
        yield
    finally:
        released_at.reset(token)


def run_all(ready: Ready) -> None:
    errors = []
    with releasing():
        for callback in _take(ready):
            try:
                if isawaitable(result := callback()):
                    finish(result)
            except failures() as error:
                errors.append(error)
    _raise(errors)


async def await_all(ready: Ready) -> None:
    errors = []
    with releasing():
        for callback in _take(ready):
            try:
                if isawaitable(result := callback()):
                    await result
            except failures() as error:
                errors.append(error)
    _raise(errors)


def in_background(awaitable: Awaitable[object]) -> None:
    """Await in a task of its own, on the running loop."""
    import asyncio

    _background.add(task := asyncio.ensure_future(awaitable))
    task.add_done_callback(_background.discard)


def finish(awaitable: Awaitable[object]) -> None:
    """Await from code that is not async, in whichever way this thread allows."""
    import asyncio

    async def wait() -> None:
        await awaitable

    greenlet = sys.modules.get("greenlet")
    if greenlet and getattr(greenlet.getcurrent(), "__sqlalchemy_greenlet_provider__", False):
        sys.modules["sqlalchemy.util"].await_only(wait())
    elif asyncio.events._get_running_loop():
        # A blocking commit on the loop's own thread cannot wait for it.
        in_background(wait())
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


def failures() -> tuple[type[BaseException], ...]:
    """A task is cancelled when its client hangs up, and the commit's jobs are still owed."""
    return Exception, getattr(sys.modules.get("asyncio"), "CancelledError", Exception)


def _raise(errors: list[BaseException]) -> None:
    if not errors:
        return
    cancellations = [error for error in errors if not isinstance(error, Exception)]
    if len(errors) > 1 and not cancellations:
        raise BaseExceptionGroup(
            "after-commit callbacks failed, once their transaction had ended", errors
        )
    error = (cancellations or errors)[0]
    error.add_note("Raised by an after-commit callback: if it wrote, the transaction did commit.")
    raise error
