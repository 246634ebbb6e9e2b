"""`racekit.allow()`. It may stand in production code, so it imports next to nothing."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, TypeVar, cast

from racekit.errors import RacekitError
from racekit.probes.publications import names_job

if TYPE_CHECKING:
    from racekit.rule.call_paths import CallPath

_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Allowance:
    """An intended case. Each pattern that is given must match, and `*` matches anything."""

    reason: str
    job: str | None = None
    function: str | None = None
    caller: str | None = None
    opened_by: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.reason, str) or not self.reason.strip():
            raise RacekitError('an allowance needs a reason, as in reason="sent even on rollback"')
        for name, pattern in vars(self).items():
            if not isinstance(pattern, str | None):
                raise RacekitError(f'an allowance takes its {name} by name, as in {name}="..."')

    def covers(self, path: CallPath) -> bool:
        from racekit.rule.call_paths import ANY, may_be_one_job

        # What the source does not show matches only in the one function that the entry names.
        here = self.function is not None and ANY not in self.function
        return (
            (
                self.job is None
                or names_job(self.job, path.job)
                or (here and may_be_one_job(self.job, path.job))
            )
            and _names_function(self.function, path.function)
            and (_names_function(self.caller, path.caller) or (here and path.caller == ANY))
            and _names_function(self.opened_by, path.opened_by)
        )


allowances: ContextVar[tuple[Allowance, ...]] = ContextVar("racekit_allowances", default=())


class allow:
    """Mark enqueues in this block, or only those of one job, as intended. Also a decorator."""

    def __init__(self, reason: str, *, job: str | None = None) -> None:
        self._allowance = Allowance(reason, job)

    def __enter__(self) -> None:
        allowances.set((*allowances.get(), self._allowance))

    def __exit__(self, *_: object) -> None:
        allowances.set(allowances.get()[:-1])

    def __call__(self, function: _Function) -> _Function:
        # contextlib's decorator would end the block before a coroutine has started.
        def call(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            with self:
                return await function(*args, **kwargs)

        wrapper = call_async if inspect.iscoroutinefunction(function) else call
        return cast(_Function, functools.wraps(function)(wrapper))


def _names_function(pattern: str | None, name: str) -> bool:
    """A function goes by `shop/orders.py::place`, or by `shop.orders.place`."""
    if pattern is None:
        return True
    dotted = re.sub(r"(/__init__)?\.py::|/", ".", name.removeprefix("src/"))
    return pattern in (name, dotted) or fnmatchcase(name, pattern) or fnmatchcase(dotted, pattern)
