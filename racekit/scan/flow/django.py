"""What Django and REST framework run of the project's own code, during a write or a request."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from racekit.scan.flow.signals import Signals
from racekit.scan.reading.outline import Attribute, Constant, Expression, Invoke, Scope
from racekit.scan.reading.resolver import Resolver
from racekit.scan.reading.values import (
    UNKNOWN,
    Arguments,
    Class,
    Frame,
    Function,
    Instance,
    Items,
    Rows,
    Value,
    Values,
)

SIGNAL_PREFIXES = ("pre_", "post_", "m2m_", "the signal")

CALLS_BACK: dict[str, tuple[str, ...]] = {
    "dispatch": ("get", "post", "put", "patch", "delete"),
    "post": ("form_valid",),
    "create": ("perform_create",),
    "update": ("perform_update",),
    "partial_update": ("perform_update",),
    "destroy": ("perform_destroy",),
    "save": ("create", "update"),
    "perform_create": (),
    "perform_update": (),
    "form_valid": (),
}
# What the library's own hook saves, and which of that object's methods Django REST framework calls.
_SAVES = {
    "perform_create": ("serializer", "create"),
    "perform_update": ("serializer", "update"),
    "form_valid": ("form", "save"),
}
_M2M_ACTIONS = {"add": ["add"], "remove": ["remove"], "clear": ["clear"], "set": ["add", "remove"]}
_SAVED_BY_DJANGO = Arguments(
    (), tuple((name, UNKNOWN) for name in ("force_insert", "using", "update_fields"))
)
"""Django passes none of the parameters that a project has added to `save`."""

Run = tuple[Function, Arguments, str]
"""A function, what it is given, and the name of what calls it."""


class WritePlan(NamedTuple):
    runs: Sequence[Run] = ()
    opens: str = ""
    """The name of the operation, if it has a transaction of its own."""


def fields_named(given: Expression, resolver: Resolver, frame: Frame) -> frozenset[str] | None:
    """Those of `update_fields`, if the source shows them all."""
    lists = resolver.value(given, frame)
    names = [v for each in lists for v in (each.values if type(each) is Items else UNKNOWN)]
    fields = frozenset(str(name.value) for name in names if type(name) is Constant)
    return fields if all(type(name) is Constant for name in names) else None


def hooks_called(owner: Instance, method: str, caller: Scope, resolver: Resolver) -> list[Function]:
    """The project's overrides that a library's method calls."""

    def own(holder: Value, name: str) -> list[Function]:
        found = resolver.attribute(holder, name)
        return [each for each in found if type(each) is Function and each.scope is not caller]

    def saved_by(hook: str) -> list[Function]:
        made, name = _SAVES.get(hook, ("", ""))
        forms = resolver.orm.declared_by(owner.scope, made)
        return [each for form in forms for each in own(form, "save") or own(form, name)]

    names = CALLS_BACK[method]
    if method == "save":
        # A serializer either creates or updates, and the caller's name may say which.
        names = tuple(name for name in names if name in caller.name) or names
    return [*saved_by(method), *(f for name in names for f in own(owner, name) or saved_by(name))]


def write_plan(
    owner: Value, call: Invoke, resolver: Resolver, signals: Signals, frame: Frame
) -> WritePlan:
    name = call.name if call.name == "add" else call.name.removeprefix("a")
    if type(owner) is Instance and not resolver.classes.is_model(owner.scope):
        # A model's form or serializer saves an instance, unless it is told not to.
        model = _model_of_form(owner, resolver)
        if model is None or name not in ("save", "create", "update") or call.keyword("commit"):
            return WritePlan()
        row = Instance(model, new={"create": True, "update": False}.get(name))
        return WritePlan([*_saves(row, name, resolver, signals)])
    if type(owner) is Instance and name in ("save", "save_base"):
        return WritePlan([*_save_signals(owner, signals)])
    model = owner.model if type(owner) is Rows else owner.scope if type(owner) is Instance else None
    if model is None:
        return WritePlan()
    if name == "delete":
        row = Instance(model, new=False)
        runs = (r for each in ("pre_delete", "post_delete") for r in _sent(each, row, signals))
        return WritePlan([*runs], "delete()")
    if type(owner) is Rows and name in ("create", "get_or_create", "update_or_create"):
        row = Instance(model, new=None if name == "update_or_create" else True)
        return WritePlan(
            [*_saves(row, name, resolver, signals)], "" if name == "create" else f"{name}()"
        )
    if type(owner) is Rows and owner.many_to_many and name in _M2M_ACTIONS:
        return WritePlan([*_m2m(owner, call, resolver, signals, frame)], "a many-to-many change")
    return WritePlan()


def _model_of_form(form: Instance, resolver: Resolver) -> Scope | None:
    for meta in resolver.attribute(Class(form.scope), "Meta"):
        for model in resolver.attribute(meta, "model") if type(meta) is Class else ():
            if type(model) is Class:
                return model.scope
    return None


def _saves(row: Instance, through: str, resolver: Resolver, signals: Signals) -> Iterator[Run]:
    own = [each for each in resolver.attribute(row, "save") if type(each) is Function]
    yield from ((each, _SAVED_BY_DJANGO, through) for each in own)
    if not own:
        yield from _save_signals(row, signals)


def _save_signals(row: Instance, signals: Signals) -> Iterator[Run]:
    fields: Values = UNKNOWN
    if row.changed is not None:
        fields = (Items(tuple(map(Constant, sorted(row.changed)))),)
    elif row.new:
        fields = (Constant(None),)
    created = UNKNOWN if row.new is None else (Constant(row.new),)
    yield from _sent("pre_save", row, signals, update_fields=fields)
    yield from _sent(
        "post_save", replace(row, new=False), signals, update_fields=fields, created=created
    )


def _m2m(
    rows: Rows, call: Invoke, resolver: Resolver, signals: Signals, frame: Frame
) -> Iterator[Run]:
    relation = call.callee.owner if type(call.callee) is Attribute else None
    for row in resolver.value(relation.owner, frame) if type(relation) is Attribute else ():
        for action in _M2M_ACTIONS[
            call.name if call.name == "add" else call.name.removeprefix("a")
        ]:
            for moment in ("pre", "post") if type(row) is Instance else ():
                assert type(row) is Instance
                given = (Constant(f"{moment}_{action}"),)
                yield from _sent("m2m_changed", row, signals, rows.many_to_many, action=given)


def _sent(
    signal: str, row: Instance, signals: Signals, field: str = "", **more: Values
) -> Iterator[Run]:
    given = {
        "sender": UNKNOWN if field else (Class(row.scope),),
        "instance": (replace(row, exact=True, guessed=False),),
        "raw": (Constant(False),),
    }
    arguments = Arguments((), tuple((given | more).items()), complete=False)
    return ((each, arguments, signal) for each in signals.receivers(signal, row.scope, field))
