"""Decides which row each shape of record is about, and what ties a request's records together."""

from __future__ import annotations

import re
from collections.abc import Sequence

from racekit.logs.readers.app import names
from racekit.logs.readers.app.mapping import NameMapping
from racekit.logs.readers.app.shapes import ENQUEUES, LOOKS, WRITES, Shape

# A log level, an HTTP status or how the job went, in a field that could have held a row's state.
_NO_STATE = re.compile(r"(?i)debug|info|notice|warn(ing)?|error|ok|skip(ped)?|[1-5]\d\d|.*@.*")


def choose_rows(shapes: Sequence[Shape], roles: dict[str, list[str]], mapping: NameMapping) -> None:
    events = [shape for shape in shapes if shape.meaning not in {None, "ignore"}]
    subjects: set[str | None] = set()
    for shape in sorted(events, key=lambda shape: shape.meaning not in WRITES | LOOKS):
        fields = [name for name in roles["entity"] if name in shape.example]
        if "entity" not in mapping.fields:
            fields.sort(key=lambda name: _remoteness(name, shape, subjects))
        shape.entity = next(iter(fields), None)
        shape.state = _state(shape, roles["state"], told="state" in mapping.fields)
        if shape.meaning in WRITES | LOOKS:
            subjects.add(shape.entity)
    written = {s.entity for s in events if s.meaning in WRITES and _names(s, s.entity)}
    for shape in events:
        if shape.event not in mapping.events and _about_something_else(shape):
            if shape.meaning in LOOKS:
                shape.meaning, shape.state = "skip" if shape.meaning == "missing" else None, None
            elif shape.meaning in {"inserted", "deleted"} and shape.entity in written:
                shape.meaning, shape.state = "write", None


def _about_something_else(shape: Shape) -> bool:
    """`template_loaded` and `payment_created` say nothing about the order whose id they carry."""
    return bool(
        names.noun(shape.entity or "")
        and names.stem(shape.event)
        and not _names(shape, shape.entity)
        and names.WORDS["any_row"].isdisjoint(names.words(shape.event))
    )


def _names(shape: Shape, field: str | None) -> bool:
    return f"_{names.noun(field or '')}" in "_" + "_".join(names.words(shape.event))


def _remoteness(field: str, shape: Shape, subjects: set[str | None]) -> tuple[bool, bool, int]:
    noun = names.noun(field)
    about_a_row = shape.meaning in WRITES | LOOKS
    return (
        not (about_a_row and _names(shape, field)),
        not about_a_row and field not in subjects,
        names.BYSTANDERS.index(noun) if noun in names.BYSTANDERS else -1,
    )


def _state(shape: Shape, fields: Sequence[str], *, told: bool) -> str | None:
    others = {names.noun(name) for name in shape.example if name != shape.entity}
    for name in fields:
        about_another_row = names.plain_name(name).rpartition("_")[0] in others
        if name in shape.example and (
            told or not (about_another_row or _NO_STATE.fullmatch(shape.example[name]))
        ):
            return name
    return None


def actor_role(shapes: Sequence[Shape]) -> str:
    """The best thing that ties a request's writes, enqueues and commits together."""
    events = [shape for shape in shapes if not shape.of_job]
    groups = [
        [shape for shape in events if shape.meaning in meanings]
        for meanings in (WRITES, ENQUEUES, {"commit", "rollback"})
    ]
    for role in ("request_id", "transaction_id", "entity", "entity_id", "thread", "process"):
        if all(any(role in shape.roles for shape in group) for group in groups if group):
            return role
    return "request_id"
