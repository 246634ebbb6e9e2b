"""The call stack as code objects and offsets: quick to take, and it keeps no locals alive."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import takewhile
from types import CodeType, FrameType

Call = tuple[CodeType, int]
Stack = list[Call]
"""Innermost first."""

# Above these there is only the test runner.
RUNNER_ENTRIES = frozenset({"pytest_pyfunc_call", "call_fixture_func", "_callTestMethod"})


class _Continuation(threading.local):
    caller: Stack | None = None
    """On a pool's thread: the stack of the task that is waiting for it."""


_thread = _Continuation()
_scheduled: ContextVar[tuple[CodeType, Stack] | None] = ContextVar("racekit_stack", default=None)


def frames() -> Iterator[FrameType]:
    """Innermost first, and on through the greenlet in which async SQLAlchemy runs."""
    frame: FrameType | None = sys._getframe(1)
    module = sys.modules.get("greenlet")
    greenlet = module.getcurrent() if hasattr(module, "getcurrent") else None  # type: ignore[union-attr]
    while True:
        while frame:
            if frame.f_code.co_name in RUNNER_ENTRIES:
                return
            yield frame
            frame = frame.f_back
        if not getattr(greenlet, "__sqlalchemy_greenlet_provider__", False):
            return
        greenlet = greenlet.parent  # type: ignore[union-attr]
        frame = greenlet.gr_frame


def capture() -> Stack:
    stack = [(frame.f_code, frame.f_lasti) for frame in frames()]
    if _thread.caller:
        return stack + _thread.caller
    if scheduled := _scheduled.get():
        runner, scheduler = scheduled
        return [*takewhile(lambda call: call[0] is not runner, stack), *scheduler]
    return stack


@contextmanager
def scheduled_by(scheduler: Stack, runner: CodeType) -> Iterator[None]:
    """In work that was put off: show the code that asked for it, not what lies above `runner`."""
    token = _scheduled.set((runner, scheduler))
    try:
        yield
    finally:
        _scheduled.reset(token)


@contextmanager
def continuing(caller: Stack) -> Iterator[None]:
    """On a pool's thread: let stacks go on into the task that is waiting for this work."""
    outer, _thread.caller = _thread.caller, caller
    try:
        yield
    finally:
        _thread.caller = outer


def identity(stack: Stack) -> tuple[tuple[int, int], ...]:
    """A key for a stack, for as long as it is kept. A code object itself is slow to hash."""
    return tuple([(id(code), offset) for code, offset in stack])


def line_of(call: Call) -> int:
    code, offset = call
    lines = (line for start, end, line in code.co_lines() if start <= offset < end)
    return next(lines, None) or code.co_firstlineno
