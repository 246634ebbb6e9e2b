"""`current_transaction`: a hook that follows the fate of one block."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from racekit.deferral import waiting
from racekit.errors import RacekitError


class OpenTransaction:
    """A block that is open. Hand it to code that should not need to know the connection."""

    def __init__(self, using: object) -> None:
        if (commit := waiting.coming_commit(using)) is None:
            raise RacekitError("no transaction is open. Call this inside the transaction block.")
        self._commit = commit

    def after_commit(self, fn: Callable[..., object], /, *args: Any, **kwargs: Any) -> None:
        """Run `fn` if this block's work commits, whatever becomes of blocks inside it."""
        if self._commit.has_passed:
            raise RacekitError("this transaction has ended, so nothing can wait for its commit.")
        self._commit.hold(waiting.bind(fn, args, kwargs))


def current_transaction(using: object = None) -> OpenTransaction:
    """The innermost open block, on `using` or in this thread or task."""
    return OpenTransaction(using)
