"""Tells the user what was inferred, and what was not understood."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from racekit.logs.readers.app import names, values
from racekit.logs.readers.app.mapping import Inference
from racekit.logs.readers.app.shapes import ENQUEUES
from racekit.text import count

_MOST_NAMES = 8
_MAP = "racekit analyze --init drafts a mapping"


def about(
    inferred: Inference,
    examples: Sequence[values.Example],
    unknown: Counter[str],
) -> Iterator[str]:
    if inferred:
        yield (
            f"Inferred from values: {'; '.join(guesses(inferred))}. A finding that rests on this "
            f"is likely at best. To confirm or correct it, {_MAP}."
        )
    if unknown:
        events = sorted(unknown, key=lambda event: (-unknown[event], event))
        listed = _listed(f"{event} ({count(unknown[event], 'line')})" for event in events)
        yield (
            f"Events that were not understood: {listed}. They may hide a write, an enqueue or "
            f"what a job saw. Give each its kind, or ignore: {_MAP}."
        )
    shapes = {example.shape.event: example for example in examples}
    if rowless := sorted(
        event
        for event, example in shapes.items()
        if example.shape.meaning in ENQUEUES
        and not example.shape.roles & {"entity", "entity_id", "arguments"}
        and event not in inferred.entities
    ):
        yield (
            f"No one field ties {_listed(rowless)} to a write and to a job, so the row is not "
            f"known. Name the field as entity: {_MAP}."
        )
    if stateless := sorted(
        event
        for event, example in shapes.items()
        if (example.shape.meaning or names.meaning(event)) == "observed"
        and not example.shape.state
        and event not in inferred.states
        and values.state_fields(example)
    ):
        yield (
            f"No field of {_listed(stateless)} could be matched to a written state, so it shows "
            f"only that the row was there. If one is the row's state, name it as state: {_MAP}."
        )


def guesses(inferred: Inference) -> Iterator[str]:
    for role, fields in inferred.fields().items():
        if fields:
            yield f"the {role.removesuffix('_id')} is in {_listed(fields)}"
    for event, kind in sorted(inferred.events.items()):
        yield f"{event} is {'a write' if kind == 'write' else 'what a job read'}"


def _listed(items: Iterable[str]) -> str:
    listed = list(items)
    more = len(listed[_MOST_NAMES:])
    return ", ".join(listed[:_MOST_NAMES]) + (f" and {more:,} more" if more else "")
