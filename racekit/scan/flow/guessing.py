"""Chooses a method by name, where the source does not show what it is called on."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from racekit.scan.reading.outline import Invoke, Scope, last_name, steps_in
from racekit.scan.reading.resolver import Resolver
from racekit.scan.reading.values import UNKNOWN, Function, Instance, Values

UNSUPPORTED = "A step is guessed from a common word alone, and may be a library's method."
ONE_OF_MANY = "A step picks one of several functions, and the scan cannot tell which."
UNSURE_OVERRIDE = "A step goes into a subclass, and the scan cannot tell that the object is one."
MOST_GUESSES = 2

# Libraries have these on all sorts of objects.
_COMMON = {
    *(name for kind in (str, list, dict, set, bytes) for name in dir(kind)),
    *("read", "write", "open", "close", "send", "run", "start", "save", "delete", "create"),
    *("all", "first", "last", "exists", "exclude", "execute", "info", "debug", "warning", "error"),
    *("exception", "log", "post", "put", "patch", "set", "match", "search", "render", "is_valid"),
    *("commit", "rollback", "flush", "delay", "apply_async", "publish", "connect", "filter"),
    *("get_or_create", "update_or_create", "bulk_create", "bulk_update", "refresh_from_db"),
}
_WRITES = re.compile("save|create|update|delete")


class Guess(NamedTuple):
    methods: Sequence[Function] = ()
    supported: bool = True
    """Something besides the method's name points to them."""
    may_write: bool = False
    """Too many methods have the name to follow any, and some of those write."""


def row_by_name(call: Invoke, resolver: Resolver) -> Instance | None:
    """`order.save()` is taken for the model `Order`."""
    model = resolver.classes.model_named(last_name(getattr(call.callee, "owner", None)))
    return Instance(model, guessed=True, new=False) if model else None


def may_change_a_row(call: Invoke, owners: Values, resolver: Resolver) -> bool:
    """For `order.approve()`, where the method is a library's and its result is not used."""
    if not call.stands_alone or call.name in _COMMON or call.name.endswith("clean"):
        return False
    if owners == UNKNOWN:
        return row_by_name(call, resolver) is not None
    return any(type(each) is Instance and resolver.orm.is_table(each.scope) for each in owners)


def methods_by_name(call: Invoke, caller: Scope, resolver: Resolver) -> Guess:
    if call.name not in resolver.classes.methods:
        return Guess()
    if (row := row_by_name(call, resolver)) and (methods := _methods(row, call, resolver)):
        return Guess(methods)
    if call.name in _COMMON:
        return Guess()
    named = resolver.classes.methods[call.name]
    fitting = [each for each in named[:50] if each is not caller and _takes(each, call)]
    if len(fitting) > MOST_GUESSES:
        return Guess(may_write=any(map(_mentions_a_write, fitting[:10])))
    owners = [each.owner for each in fitting if each.owner]
    found = [
        m for each in owners for m in _methods(Instance(each, exact=False), call, resolver)[:1]
    ]
    words = last_name(getattr(call.callee, "owner", None)).lower().split("_")
    imported = resolver.codebase.outlines[caller.file].module.bindings
    supported = "_" in call.name.strip("_") or any(
        each.name in imported or any(len(word) > 2 and word in each.name.lower() for word in words)
        for each in owners
    )
    return Guess(found, supported)


def _methods(owner: Instance, call: Invoke, resolver: Resolver) -> list[Function]:
    found = resolver.attribute(owner, call.name)
    return [replace(each, guessed=True) for each in found if type(each) is Function]


def _takes(method: Scope, call: Invoke) -> bool:
    """Whether the call's keywords fit the method, and leave none of its parameters out."""
    given = [key for key, _ in call.keywords]
    if "*" in given or "**" in given:
        return True
    if not (method.other_keywords or all(key in method.parameter_names for key in given)):
        return False
    skipped = len(call.arguments) + (not method.has_decorator("staticmethod"))
    return all(p.default is not None or p.name in given for p in method.parameters[skipped:])


def _mentions_a_write(method: Scope) -> bool:
    return any(type(step) is Invoke and _WRITES.search(step.name) for step in steps_in(method.body))
