"""The call stack as code objects and offsets: quick to take, and it keeps no locals alive."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType, FrameType

Call = tuple[CodeType, int]
Stack = list[Call]
"""Innermost first."""

# Above these there is only the test runner.
_RUNNER_ENTRIES = frozenset({"pytest_pyfunc_call", "call_fixture_func", "_callTestMethod"})


class _ThisThread(threading.local):
    caller: Stack | None = None


_thread = _ThisThread()


def frames() -> Iterator[FrameType]:
    """Innermost first, and on through the greenlet in which async SQLAlchemy runs."""
    frame: FrameType | None = sys._getframe(1)
    module = sys.modules.get("greenlet")
    greenlet = module.getcurrent() if hasattr(module, "getcurrent") else None  # type: ignore[union-attr]
    while True:
        while frame:
            if frame.f_code.co_name in _RUNNER_ENTRIES:
                return
            yield frame
            frame = frame.f_back
        if not getattr(greenlet, "__sqlalchemy_greenlet_provider__", False):
            return
        greenlet = greenlet.parent  # type: ignore[union-attr]
        frame = greenlet.gr_frame


def capture() -> Stack:
    stack = [(frame.f_code, frame.f_lasti) for frame in frames()]
    return stack + _thread.caller if _thread.caller else stack


@contextmanager
def continuing(caller: Stack) -> Iterator[None]:
    """On a pool's thread: let stacks go on into the task that is waiting for this work."""
    outer, _thread.caller = _thread.caller, caller
    try:
        yield
    finally:
        _thread.caller = outer


def line_of(call: Call) -> int:
    code, offset = call
    lines = (line for start, end, line in code.co_lines() if start <= offset < end)
    return next(lines, None) or code.co_firstlineno
