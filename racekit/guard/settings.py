"""`[tool.racekit]` in the project's pyproject.toml."""

from __future__ import annotations

import difflib
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from racekit.errors import RacekitError
from racekit.guard.results import CallPath

_CATEGORIES = ("mail", "http")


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

    def covers(self, path: CallPath) -> bool:
        return (
            (self.job is None or names_job(self.job, path.job))
            and _matches(self.function, path.function)
            and _matches(self.caller, path.caller)
            and _matches(self.opened_by, path.opened_by)
        )


@dataclass(frozen=True)
class Settings:
    enqueue: list[str] = field(default_factory=list)
    watch: list[str] = field(default_factory=list)
    atomic_requests: bool | None = None
    baseline: str = "racekit-baseline.json"
    allow: list[Allowance] = field(default_factory=list)
    entities: dict[str, str] = field(default_factory=dict)


_TYPES: dict[str, tuple[type, str]] = {
    "enqueue": (list, '["shop.jobs.enqueue"]'),
    "watch": (list, '["mail", "http"]'),
    "atomic_requests": (bool, "true"),
    "baseline": (str, '"racekit-baseline.json"'),
    "allow": (list, '[{job = "send_alert", reason = "..."}]'),
    "entities": (dict, '{send_receipt = "order_id"}'),
}


def load(start: Path) -> Settings:
    """From the nearest pyproject.toml, at or above `start`."""
    candidates = (folder / "pyproject.toml" for folder in (start, *start.parents))
    if (path := next(filter(Path.is_file, candidates), None)) is None:
        return Settings()
    try:
        table = tomllib.loads(path.read_text("utf-8-sig")).get("tool", {}).get("racekit", {})
        return _parse(table)
    except (OSError, ValueError, RacekitError) as error:
        raise RacekitError(f"cannot use [tool.racekit] in {path}: {error}") from None


def _parse(table: Mapping[str, Any]) -> Settings:
    values = _known(table, list(_TYPES))
    for name, value in values.items():
        expected, example = _TYPES[name]
        if expected is list and isinstance(value, str | dict):
            value = values[name] = [value]
        item_type = dict if name == "allow" else str
        items = value if isinstance(value, list) else value.values() if expected is dict else ()
        if not isinstance(value, expected) or not all(isinstance(i, item_type) for i in items):
            raise RacekitError(f"write {name} as in {name} = {example}")
    values["watch"] = [category.lower() for category in values.get("watch", ())]
    if unknown := set(values["watch"]) - set(_CATEGORIES):
        raise RacekitError(f'watch takes "mail" and "http", not {min(unknown)!r}')
    values["allow"] = [_allowance(entry) for entry in values.get("allow", ())]
    return Settings(**values)


def _allowance(entry: Mapping[str, Any]) -> Allowance:
    values = _known(entry, [attribute.name for attribute in fields(Allowance)])
    if not all(isinstance(value, str) for value in values.values()):
        raise RacekitError("every value of an allowance is a string")
    allowance = Allowance(**{"reason": "", **values})
    if allowance.function and not allowance.caller:
        raise RacekitError(
            f"the allowance for {allowance.function} needs a caller too, so that a new path "
            'through it is still reported. Copy the one in the finding, or write caller = "*"'
        )
    if not (allowance.job or allowance.function):
        raise RacekitError("an allowance needs a job, or a function and its caller")
    return allowance


def _known(table: Mapping[str, Any], names: list[str]) -> dict[str, Any]:
    values = {key.lower().replace("-", "_"): value for key, value in table.items()}
    for key in values.keys() - set(names):
        close = difflib.get_close_matches(key, names, n=1)
        hint = f"Did you mean {close[0]}?" if close else f"The keys are {', '.join(names)}."
        raise RacekitError(f"there is no key {key!r}. {hint}")
    return values


def names_job(pattern: str, job: str) -> bool:
    return job == pattern or fnmatchcase(job, pattern) or job.endswith(f".{pattern}")


def _matches(pattern: str | None, name: str) -> bool:
    """A function goes by `shop/orders.py::place`, or by `shop.orders.place`."""
    if pattern is None:
        return True
    dotted = re.sub(r"(/__init__)?\.py::|/", ".", name.removeprefix("src/"))
    return pattern in (name, dotted) or fnmatchcase(name, pattern) or fnmatchcase(dotted, pattern)
