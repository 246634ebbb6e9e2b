"""Decides a condition where the source can, so that no path goes through an arm that never runs."""

from __future__ import annotations

import re
from collections.abc import Sequence

from racekit.scan.reading.outline import (
    Attribute,
    Branch,
    Constant,
    Expression,
    Invoke,
    Operation,
    Step,
    called_name,
    spelling,
    steps_in,
)
from racekit.scan.reading.resolver import Resolver
from racekit.scan.reading.values import Class, Frame, Instance, Items, Special, literal

# The question is always what the code does in production, inside a transaction.
_TRUE_THERE = {"in_atomic_block", "in_transaction"}
_FALSE_THERE = re.compile(r"get_autocommit|\w*(ALWAYS_EAGER|always_eager)|(IS_|UNIT_)?TESTING")
_ASKS_ABOUT_A_FIELD = re.compile(r"\w*changed")
_TRACKS_CHANGES = re.compile(r"changed|dirty|previous|original|tracker|\b_?old_|initial|startswith")


def truth(test: Expression, frame: Frame, resolver: Resolver) -> bool | None:
    """None if it may be either."""
    return _Condition(frame, resolver).truth(test)


def presumed_truth(test: Expression, frame: Frame, resolver: Resolver) -> bool | None:
    """As `truth`, if the flags that the caller did not name have their defaults."""
    if not any(Special.UNSAID in values for values in frame.bound.values()):
        return None
    return _Condition(frame, resolver, presuming=True).truth(test)


def always_runs(wanted: Step, body: Sequence[Step], frame: Frame, resolver: Resolver) -> bool:
    for step in body:
        if type(step) is Branch:
            decided = truth(step.test, frame, resolver)
            arm = () if decided is None else step.body if decided else step.otherwise
            if always_runs(wanted, arm, frame, resolver):
                return True
        elif wanted in steps_in([step]):
            return True
    return False


def selects_rows(within: Sequence[Expression]) -> bool:
    """Whether a condition of these parts picks out some writes by the row's values or changes."""
    if "update_fields" in within:
        return True
    if "instance" not in within and "self" not in within:
        return False
    compares = (p for p in within if type(p) is Operation and p.operator in ("==", "in"))
    return any(Constant(None) not in each.operands for each in compares) or any(
        _TRACKS_CHANGES.search(called_name(part)) for part in within
    )


class _Condition:
    def __init__(self, frame: Frame, resolver: Resolver, *, presuming: bool = False) -> None:
        self._frame, self._resolver, self._presuming = frame, resolver, presuming
        self._following: set[str] = set()

    def truth(self, test: Expression) -> bool | None:
        if type(test) is Operation:
            return self._operation(test)
        if type(test) is str and (assigned := self._assigned_once(test)):
            self._following.add(test)
            return self.truth(assigned)
        name = called_name(test)
        if name in _TRUE_THERE or _FALSE_THERE.fullmatch(name):
            return name in _TRUE_THERE
        if type(test) is Invoke and name != "get":
            return self._call(test)
        if type(test) is Attribute:
            return self._is_new(test)
        values = self._resolver.value(test, self._frame)
        truths = {
            bool(each.value) if type(each) is Constant else None
            for each in values
            if not (self._presuming and each is Special.UNSAID)
        }
        return truths.pop() if len(truths) == 1 else None

    def _assigned_once(self, name: str) -> Expression:
        scope = self._frame.scope
        values = scope.bindings.get(name, ())
        if len(values) != 1 or name in scope.parameter_names or name in self._following:
            return None
        return values[0]

    def _operation(self, test: Operation) -> bool | None:
        if test.operator == "==":
            return self._equal(*test.operands)
        if test.operator == "in":
            return self._contains(*test.operands)
        if test.operator not in ("not", "and", "or"):
            return None
        truths = [self.truth(each) for each in test.operands]
        if test.operator == "not":
            return None if truths[0] is None else not truths[0]
        deciding = test.operator == "or"
        return deciding if deciding in truths else None if None in truths else not deciding

    def _equal(self, left: Expression, right: Expression) -> bool | None:
        if right == Constant(None) and type(left) is Attribute:
            has_key = self._is_new(left)
            return None if has_key is None else not has_key
        one = self._resolver.value(left, self._frame)
        if len(one) > 1 or type(one[0]) not in (Constant, Class, Items):
            return None
        other = self._resolver.value(right, self._frame)
        if literal(one) and literal(other):
            return one == other
        if type(one[0]) is Items:
            return False if other == (Constant(None),) else None
        exact = all(type(each) is Class and each.exact for each in (*one, *other))
        return one == other if exact and len(other) == 1 else None

    def _contains(self, item: Expression, collection: Expression) -> bool | None:
        wanted = self._resolver.value(item, self._frame)
        if len(wanted) > 1 or not (
            literal(wanted) or (type(wanted[0]) is Class and wanted[0].exact)
        ):
            return None
        possible = self._resolver.value(collection, self._frame)
        members = [
            v
            for each in possible
            for v in (each.values if type(each) is Items else [Special.UNKNOWN])
        ]
        if wanted[0] in members:
            return True if type(collection) is Operation else None
        return False if all(type(each) in (Constant, Class) for each in members) else None

    def _call(self, test: Invoke) -> bool | None:
        first, root = test.argument(0), spelling(test).partition(".")[0]
        if test.callee == "hasattr" and test.argument(1) == Constant("on_commit"):
            return True
        if _ASKS_ABOUT_A_FIELD.fullmatch(test.name) and type(first) is Constant:
            row = self._row(root)
            if row is None or row.changed is None:
                return None
            return bool({first.value, str(first.value).removesuffix("_id")} & row.changed)
        if test.callee == "isinstance" and (row := self._row(first)) and row.exact:
            given = self._resolver.value(test.argument(1), self._frame)
            classes = [
                v for each in given for v in (each.values if type(each) is Items else [each])
            ]
            ancestors = self._resolver.classes.ancestors(row.scope)
            if all(type(each) is Class for each in classes):
                return any(type(each) is Class and each.scope in ancestors for each in classes)
        return None

    def _is_new(self, test: Attribute) -> bool | None:
        """The truth of `row._state.adding`, `row.pk` or `row.id`.

        Only a variable such as `is_new` keeps the answer from before the save.
        """
        root, _, rest = spelling(test).partition(".")
        if not self._following or rest not in ("_state.adding", "pk", "id"):
            return None
        row = self._row(root)
        if row is None or row.new is None:
            return None
        return row.new if rest == "_state.adding" else not row.new

    def _row(self, expression: Expression) -> Instance | None:
        values = self._resolver.value(expression, self._frame)
        return values[0] if len(values) == 1 and type(values[0]) is Instance else None
