"""What a function does with its variables: the rows that it saves and the ids that it keeps."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from racekit.scan.flow.django import fields_named
from racekit.scan.flow.state import State
from racekit.scan.reading.outline import (
    Attribute,
    Expression,
    Invoke,
    Step,
    Store,
    last_name,
    parts,
    spelling,
    steps_in,
)
from racekit.scan.reading.resolver import Resolver
from racekit.scan.reading.values import Frame, Instance
from racekit.scan.results import Call

_KEY = re.compile(r"(\w*_)?(pk|id|uuid|uid|slug)s?")
_FILLS = ("append", "extend", "add")


class Variables:
    def __init__(self, frame: Frame, resolver: Resolver) -> None:
        self._frame, self._scope, self._resolver = frame, frame.scope, resolver
        self.enqueues: dict[Call, Invoke] = {}
        """The function's own, so far."""
        self.effects: dict[Invoke, State] = {}
        """Of its calls so far that lead to an enqueue."""
        self._saved: set[str] = set()
        self._filled: set[Expression] = set()
        self._filled_in_dead_code: set[Expression] = set()

    def note(self, call: Invoke, effect: State) -> None:
        if effect.sent:
            self.effects[call] = effect
        if type(callee := call.callee) is Attribute:
            if callee.name == "save":
                self._saved.add(spelling(callee.owner))
            elif callee.name in _FILLS:
                self._filled.add(callee.owner)

    def note_dead_code(self, steps: Sequence[Step]) -> None:
        for step in steps_in(steps):
            if type(step) is Invoke and type(step.callee) is Attribute and step.name in _FILLS:
                self._filled_in_dead_code.add(step.callee.owner)

    def left_empty(self, test: Expression) -> str | None:
        """A list in the condition that only code which this caller skips has added to."""
        empty = self._filled_in_dead_code and self._filled_in_dead_code - self._filled
        return (
            next((p for p in parts(test) if type(p) is str and p in empty), None) if empty else None
        )

    @cached_property
    def _stores(self) -> dict[str, list[Store]]:
        found = defaultdict(list)
        for step in steps_in(self._scope.body):
            if type(step) is Store:
                found[spelling(step.owner)].append(step)
        return found

    def sources(self, expression: Expression) -> Iterator[Expression]:
        """Its parts, and those of what is assigned to the variables among them."""
        for part in parts(expression):
            yield part
            for value in self._scope.bindings.get(part, ()) if type(part) is str else ():
                yield from parts(value)

    def being_saved(self, row: Instance, call: Invoke) -> Instance:
        """With whether this save inserts it, and which of its fields it may change."""
        if type(call.callee) is not Attribute:
            return row
        owner = spelling(call.callee.owner)
        if owner == "super()":
            stored = {store.name for store in self._stores.get("self", ())}
            return replace(row, changed=None if row.changed is None else row.changed | stored)
        named = fields_named(call.keyword("update_fields"), self._resolver, self._frame)
        if named or owner in self._saved:
            return replace(row, new=False, changed=named)
        # A row of unknown age is an old one, unless this is where rows are made.
        makes_rows = self._scope.name.startswith(("save", "create"))
        return replace(row, new=row.new if makes_rows else bool(row.new), changed=None)

    def holds_a_job_id(self, value: Expression) -> bool:
        """Whether it is read from what an enqueue in this function returned."""
        calls = self.enqueues.values()
        return bool(calls) and any(type(p) is Invoke and p in calls for p in self.sources(value))

    def only_stores_a_job_id(self, call: Invoke) -> bool:
        if not self.enqueues or type(call.callee) is not Attribute:
            return False
        values = [value for _, value in call.keywords]
        if call.name in ("save", "asave"):
            values = [store.value for store in self._stores.get(spelling(call.callee.owner), ())]
        elif call.name not in ("update", "aupdate"):
            return False
        return bool(values) and all(map(self.holds_a_job_id, values))

    def weight(self, call: Invoke) -> int:
        """2 if the call is given a row that this function writes, 1 for any key, and else 0."""
        within = list(self.sources(call))[1:]
        written = {"instance", *self._saved, *self._stores}
        for part in within:
            if part in written or (type(part) is Invoke and "create" in part.name):
                return 2
        return int(any(_KEY.fullmatch(last_name(part)) for part in within))
