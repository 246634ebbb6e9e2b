"""`[tool.racekit]` in the project's pyproject.toml."""

from __future__ import annotations

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from racekit.errors import RacekitError, unknown
from racekit.rule.allowing import Allowance

_CATEGORIES = ("mail", "http", "cache")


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
        tools = tomllib.loads(path.read_text("utf-8-sig")).get("tool", {})
        table = tools.get("racekit", {}) if isinstance(tools, dict) else None
        if not isinstance(table, dict):
            raise RacekitError("write it as one table, under the header [tool.racekit]")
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
        items = value.values() if isinstance(value, dict) else value if type(value) is list else ()
        if not isinstance(value, expected) or not all(isinstance(i, item_type) for i in items):
            raise RacekitError(f"write {name} as in {name} = {example}")
    if values.get("baseline") == "":
        raise RacekitError("baseline is empty. Name a file, or remove the key")
    values["watch"] = [category.lower() for category in values.get("watch", ())]
    if unknown := set(values["watch"]) - set(_CATEGORIES):
        raise RacekitError(f'watch takes "mail", "http" and "cache", not {min(unknown)!r}')
    values["allow"] = [_allowance(entry) for entry in values.get("allow", ())]
    return Settings(**values)


def _allowance(entry: Mapping[str, Any]) -> Allowance:
    values = _known(entry, [attribute.name for attribute in fields(Allowance)])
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
    if strangers := values.keys() - set(names):
        raise unknown("key", min(strangers), names)
    return values
