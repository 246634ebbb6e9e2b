"""The strategies that a script defines, checked for mistakes that would pass for a verdict."""

from __future__ import annotations

import inspect
import re
from collections.abc import Collection

from racekit.lab.messages import failure
from racekit.lab.scenario import ScriptError
from racekit.lab.scripts import Script
from racekit.lab.strategies.base import Strategy

_NEVER_RUN = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)


def own_strategies(script: Script, taken: Collection[str]) -> dict[str, Strategy]:
    strategies: dict[str, Strategy] = {}
    for cls in (cls for cls in script.classes if issubclass(cls, Strategy)):
        well_formed = isinstance(cls.name, str) and re.fullmatch(r"[\w-]+", cls.name, re.ASCII)
        if not well_formed or cls.name in taken or cls.name in strategies:
            raise ScriptError(
                f"{script.path.name}: give the strategy {cls.__name__} a name of its own, in "
                'letters, digits and hyphens, as in name = "my-outbox".'
            )
        try:
            strategies[cls.name] = cls()
        except Exception as error:
            raise failure(script.path, f"creating {cls.__name__}", error) from None
        if mistake := _mistake_in(strategies[cls.name]):
            raise ScriptError(f"{script.path.name}: in the strategy {cls.__name__}, {mistake}.")
    return strategies


def _mistake_in(strategy: Strategy) -> str | None:
    for method in ("install", "enqueue", "poll", "before_job"):
        if any(test(getattr(strategy, method)) for test in _NEVER_RUN):
            return f"{method} must be a plain function, without async or yield"
    tables = strategy.tables
    if not isinstance(tables, tuple | list) or not all(isinstance(name, str) for name in tables):
        return 'tables must be a tuple of names, as in tables = ("jobs",)'
    if strategy.polled_by not in (None, "worker", "relay"):
        return 'polled_by must be "worker" or "relay"'
    if strategy.polled_by and not tables:
        return 'polled_by needs a job table, as in tables = ("jobs",)'
    if strategy.polled_by and type(strategy).poll is Strategy.poll:
        return "polled_by needs a method poll(self, poller)"
    return None
