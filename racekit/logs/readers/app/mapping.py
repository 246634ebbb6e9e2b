"""Which fields play which role, and which events are which: the user's word, then common names."""

from __future__ import annotations

import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from racekit.errors import RacekitError, unknown
from racekit.logs.readers.app import names
from racekit.logs.readers.app.syntax import Record

KINDS = (
    *("begin", "write", "inserted", "deleted", "commit", "rollback"),
    *("savepoint", "release", "rollback-to", "published", "enqueue-failed", "received", "start"),
    *("observed", "missing", "skip", "effect", "done", "retry", "failed", "raised", "ignore"),
)
_ALIASES = {"enqueue": "published", "enqueued": "published", "finish": "done"}
ROLES = tuple(names.ROLES)


@dataclass
class Inference:
    """What the values told, by the event's name."""

    entities: dict[str, tuple[str, str]] = field(default_factory=dict)
    """The field with the row's key, and the row's type."""
    states: dict[str, str] = field(default_factory=dict)
    events: dict[str, str] = field(default_factory=dict)
    request: str = ""

    def __bool__(self) -> bool:
        return bool(self.entities or self.states or self.events or self.request)

    def fields(self) -> dict[str, list[str]]:
        return {
            "entity": sorted({name for name, _ in self.entities.values()}),
            "state": sorted(set(self.states.values())),
            "request_id": [self.request] if self.request else [],
        }

    def touches(self, event: str) -> bool:
        return event in self.entities or event in self.states or event in self.events


@dataclass(frozen=True)
class NameMapping:
    fields: dict[str, list[str]] = field(default_factory=dict)
    events: dict[str, str] = field(default_factory=dict)
    day_first: bool | None = None
    inferred: Inference = field(default_factory=Inference)

    def roles(self, records: Sequence[Record]) -> dict[str, list[str]]:
        """The fields of these records that can play each role, the best first."""
        present = sorted({name for record in records for name in record})
        taken = {name for fields in self.fields.values() for name in fields}
        free = [(names.plain_name(name), name) for name in present if name not in taken]
        roles = {
            role: [name for usual in common for plain, name in free if plain == usual]
            for role, common in names.ROLES.items()
        }
        nouns = {names.noun(name) for _, name in free}
        roles["entity"] += [name for _, name in free if names.noun(name)]
        roles["state"][:0] = [
            name
            for plain, name in free
            if plain.endswith(("_status", "_state")) and plain.rpartition("_")[0] in nouns
        ]
        for role, inferred in self.inferred.fields().items():
            roles[role] += [n for n in inferred if n in present and n not in roles[role]]
        roles["event"].sort(key=lambda name: not self._names_events(records, name))
        for role, fields in self.fields.items():
            if chosen := [name for name in fields if name in present]:
                roles[role] = chosen
        return roles

    def _names_events(self, records: Sequence[Record], name: str) -> bool:
        values = {record[name] for record in records if name in record}
        return any(value in self.events or names.meaning(value) for value in values)


def load(path: Path | None) -> NameMapping:
    if path is None:
        return NameMapping()
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig", errors="replace"))
    except OSError as error:
        raise RacekitError(
            f"cannot read {path}: {error.strerror}. Write one with racekit analyze --init."
        ) from error
    except tomllib.TOMLDecodeError as error:
        raise RacekitError(f"{path} is not valid TOML: {error}. Correct that line.") from error
    _check(path, "setting", document, ("fields", "events", "day_first"))
    fields, events = (_table(path, document, name) for name in ("fields", "events"))
    _check(path, "role", fields, ROLES)
    kinds = {name: _ALIASES.get(kind, kind) for name, each in events.items() for kind in each}
    _check(path, "kind of event", kinds.values(), KINDS)
    if not isinstance(day_first := document.get("day_first"), bool | None):
        raise RacekitError(f"{path}: day_first must be true or false, with no quotes.")
    return NameMapping(fields, kinds, day_first)


def _table(path: Path, document: dict[str, Any], name: str) -> dict[str, list[str]]:
    table = document.get(name, {})
    if not isinstance(table, dict):
        raise RacekitError(f"{path}: {name} must be a table. Begin it with [{name}].")
    lists = {key: value if isinstance(value, list) else [value] for key, value in table.items()}
    for key, values in lists.items():
        if not all(isinstance(value, str) for value in values):
            raise RacekitError(
                f"{path}: {key} in [{name}] must be text. Put its value in quotes, "
                "and its name too if that has a dot."
            )
    # An empty value is a blank that the user has not filled in.
    return {key: values for key, values in lists.items() if any(values)}


def _check(path: Path, what: str, given: Iterable[str], allowed: Sequence[str]) -> None:
    for name in given:
        if name not in allowed:
            raise RacekitError(f"{path}: {unknown(what, name, allowed)}")
