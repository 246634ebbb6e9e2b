"""Decides once what each shape of record means, and which row it is about."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from racekit.logs.readers.app import names
from racekit.logs.readers.app.mapping import NameMapping
from racekit.logs.readers.app.syntax import Record

WRITES = frozenset({"write", "inserted", "deleted"})
ENQUEUES = frozenset({"published", "maybe-published", "published-after-commit", "enqueue-failed"})
LOOKS = frozenset({"observed", "missing"})
_ENDS = frozenset({"done", "retry", "failed", "raised"})
_STAGES = _ENDS | {"received", "start"}
JOB_EVENTS = _STAGES | LOOKS | {"skip", "skip-missing", "effect"}

# A log level, an HTTP status or how the job went, in a field that could have held a row's state.
_NO_STATE = re.compile(r"(?i)debug|info|notice|warn(ing)?|error|ok|skip(ped)?|[1-5]\d\d|.*@.*")


@dataclass
class Shape:
    """One event name with one set of fields."""

    key: str
    event: str
    lines: int
    first_line: int
    example: Record
    roles: set[str]
    meaning: str | None = None
    given_a_row: str | None = None
    """What its name says, where only the lack of its own entity leaves it no meaning."""
    of_job: bool = False
    entity: str | None = None
    noun: str | None = None
    """The row's type, where the entity was inferred."""
    state: str | None = None


def classify(shapes: Sequence[Shape], mapping: NameMapping) -> None:
    for shape in shapes:
        told = mapping.events.get(shape.event) or mapping.inferred.events.get(shape.event)
        shape.meaning = told or _guess(shape)
    _drop_lookalikes([shape for shape in shapes if shape.meaning], mapping)
    events = [shape for shape in shapes if shape.meaning not in {None, "ignore"}]
    enqueues = any(shape.meaning in ENQUEUES for shape in events)
    without_job = {shape.meaning for shape in events if "job_id" not in shape.roles}
    for shape in events:
        # Some applications put the job's id on every line of the request that enqueues it.
        own_work = "job_id" in shape.roles and (not enqueues or shape.meaning in without_job)
        shape.of_job = shape.meaning in JOB_EVENTS or (own_work and shape.meaning not in ENQUEUES)


def _guess(shape: Shape) -> str | None:
    meaning = names.meaning(shape.event)
    changes_a_row = {"in_transaction", "state", "entity"} <= shape.roles
    if meaning is None and changes_a_row and len(names.words(shape.event)) == 1:
        return None if shape.event.endswith(("ed", "ing")) else "write"
    if meaning == "done" and changes_a_row and not (_has_id(shape) or _names_job(shape)):
        return "write"
    return meaning


def _drop_lookalikes(shapes: Sequence[Shape], mapping: NameMapping) -> None:
    """A request can also start, load a row or fail, and a blog post can be published."""
    jobs = {names.stem(shape.event) for shape in shapes if shape.meaning in ENQUEUES}
    requests = {names.stem(s.event) for s in shapes if s.meaning in {"commit", "rollback"}}
    with_ids = {shape.event for shape in shapes if "job_id" in shape.roles}
    idless_starts = any(s.meaning == "start" and _names_job(s) for s in shapes if not _has_id(s))
    for shape in shapes:
        stem, said = names.stem(shape.event), names.words(shape.event)
        if shape.meaning not in JOB_EVENTS | ENQUEUES or _has_id(shape):
            continue
        if not shape.roles & {"entity", "entity_id", "arguments"}:
            belongs, shape.given_a_row = False, shape.meaning
        elif shape.meaning in ENQUEUES:
            plain = "in_transaction" in shape.roles or any("queu" in word for word in said)
            belongs = plain or _names_job(shape) or shape.event in mapping.events
        elif _names_job(shape):
            belongs = True
        elif shape.event in with_ids:
            belongs = False
        elif shape.event in mapping.events or stem in jobs:
            belongs = True
        elif shape.meaning in _STAGES:
            subject = any(names.noun(name) == stem for name in shape.example)
            belongs = not (stem in requests or subject or "request_id" in shape.roles or jobs)
        else:
            belongs = "request_id" not in shape.roles or idless_starts
        if not belongs:
            shape.meaning = None


def _has_id(shape: Shape) -> bool:
    return "job_id" in shape.roles


def _names_job(shape: Shape) -> bool:
    return "job" in shape.roles or not names.WORDS["job"].isdisjoint(names.words(shape.event))


def choose_rows(shapes: Sequence[Shape], roles: dict[str, list[str]], mapping: NameMapping) -> None:
    events = [shape for shape in shapes if shape.meaning not in {None, "ignore"}]
    inferred = mapping.inferred
    subjects: set[str | None] = set()
    for shape in sorted(shapes, key=lambda shape: shape.meaning not in WRITES | LOOKS):
        fields = [name for name in roles["entity"] if name in shape.example]
        if "entity" not in mapping.fields:
            fields.sort(key=lambda name: _remoteness(name, shape, subjects))
        shape.entity = next(iter(fields), None)
        shape.state = _state(shape, roles["state"], told="state" in mapping.fields)
        key, noun = inferred.entities.get(shape.event, ("", None))
        if key in shape.example:
            shape.entity, shape.noun = key, noun
        if inferred.states.get(shape.event) in shape.example:
            shape.state = inferred.states[shape.event]
        if shape.meaning in WRITES | LOOKS:
            subjects.add(shape.entity)
    written = {s.entity for s in events if s.meaning in WRITES and _names(s, s.entity)}
    for shape in events:
        settled = any(
            shape.event in by for by in (mapping.events, inferred.events, inferred.states)
        )
        if not settled and _about_something_else(shape):
            if shape.meaning == "observed" and names.noun(shape.entity or "") in names.BYSTANDERS:
                shape.meaning, shape.given_a_row = None, shape.meaning
            elif shape.meaning in LOOKS:
                shape.meaning, shape.state = "skip" if shape.meaning == "missing" else None, None
            elif shape.meaning in {"inserted", "deleted"} and shape.entity in written:
                shape.meaning, shape.state = "write", None


def _about_something_else(shape: Shape) -> bool:
    """`template_loaded` and `payment_created` say nothing about the order whose id they carry."""
    if shape.noun:
        about = names.WORDS["any_row"].union(names.words(shape.noun))
        about_it = not about.isdisjoint(names.words(shape.event))
        return shape.meaning != "missing" and not about_it and bool(names.stem(shape.event))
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
