"""Runs the callbacks that a commit released."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable


def run_all(ready: deque[Callable[[], object]]) -> None:
    """Run every callback in order, whichever fail, and then raise what they raised."""
    # Taken first: a callback that uses the connection must not set off the ones behind it.
    callbacks = list(ready)
    ready.clear()
    errors = []
    for callback in callbacks:
        try:
            callback()
        except Exception as error:
            errors.append(error)
    if len(errors) > 1:
        raise ExceptionGroup("the transaction committed, but after-commit callbacks failed", errors)
    if errors:
        errors[0].add_note("Raised by an after-commit callback: the transaction did commit.")
        raise errors[0]
