"""Follows a model through managers, querysets, queries and relations to its instances."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from racekit.scan.reading.outline import Expression, Invoke, Scope
from racekit.scan.reading.values import (
    UNKNOWN,
    Class,
    Frame,
    Instance,
    Items,
    Route,
    Rows,
    Value,
    Values,
    literal,
)

if TYPE_CHECKING:
    from racekit.scan.reading.resolver import Resolver

_DEFAULT_MANAGERS = {"objects", "_default_manager", "_base_manager", "query"}
_MANAGER = re.compile(r"Manager|QuerySet|as_manager|from_queryset")
_GIVES_A_ROW = re.compile(
    r"a?(get|first|last|latest|earliest|create)|(get|first|one)_or_(404|none)|one|scalar(_one\w*)?"
)
_GIVES_A_PAIR = re.compile(r"a?(get|update)_or_create")
_GIVES_NO_ROW = re.compile(r"a?(values\w*|count|exists|aggregate|update|delete|dates)")
_TAKES_A_MODEL_FOR_A_ROW = {
    "get_object_or_404",
    "aget_object_or_404",
    "get",
    "get_one",
    "get_or_404",
}
_TAKES_A_MODEL_FOR_ROWS = {"get_list_or_404", "query", "select"}
_RUNS_A_QUERY = {"execute", "exec", "scalars"}
# By the name of a hook's parameter, or of the method that makes the object.
_DECLARED_BY = {
    **dict.fromkeys(("serializer", "get_serializer"), ("serializer_class",)),
    **dict.fromkeys(("form", "get_form"), ("form_class", "form")),
    "get_object": ("queryset", "model"),
}
_LOADS_A_MODEL = {"get_model", "load_model"}


class Orm:
    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver

    def is_table(self, scope: Scope) -> bool:
        classes = self._resolver.classes
        return classes.is_model(scope) or classes.is_mapped(scope)

    def models(self, expression: Expression, frame: Frame) -> list[Scope]:
        """Those that a class, a list of classes or a label such as `"shop.Order"` names."""
        classes, found = self._resolver.classes, []
        for value in self._resolver.value(expression, frame):
            for each in value.values if type(value) is Items else (value,):
                name = literal((each,))
                if type(each) is Class:
                    found.append(each.scope)
                elif type(each) is Rows:
                    found.append(each.model)
                elif type(each) is Route and each.text.endswith("AUTH_USER_MODEL"):
                    found += filter(None, [classes.user_model])
                elif name and isinstance(name.value, str):
                    found += filter(None, [classes.model_named(name.value)])
        return found

    def default_member(self, owner: Class | Instance, name: str) -> Values:
        """What the ORM adds to a model that does not define this name."""
        if type(owner) is Class and name in _DEFAULT_MANAGERS:
            return (Rows(owner.scope),)
        if related := name.endswith("_set") and self._resolver.classes.model_named(name[:-4]):
            return (Rows(related),)
        return ()

    def member(self, owner: Class | Instance, name: str, declared: Value) -> Values:
        """What a field or a manager, as the class declares it, is when it is read."""
        classes = self._resolver.classes
        if type(declared) is Instance and any(
            map(_MANAGER.search, classes.library_bases(declared.scope))
        ):
            return (Rows(owner.scope, (declared.scope,)),)
        if type(declared) is not Route or declared.text.endswith("Signal()"):
            return (declared,)
        if _MANAGER.search(declared.text):
            return (Rows(owner.scope, (declared.job,) if declared.job else ()),)
        if declared.calls and declared.text.endswith(("Key()", "OneField()", "ManyField()")):
            call, frame = declared.calls[-1]
            for model in self.models(call.argument(0, "to"), frame):
                if not declared.text.endswith("ManyField()"):
                    return (Instance(model, new=False),)
                return (Rows(model, many_to_many=name),)
        return UNKNOWN

    def declared_by(self, view: Scope, name: str) -> Values:
        """A view's serializer, form or row, which the framework makes from a class attribute."""
        for attribute in _DECLARED_BY.get(name, ()):
            for value in self._resolver.attribute(Class(view), attribute):
                if type(value) is Rows:
                    return (Instance(value.model, new=False),)
                if type(value) is Class:
                    return (Instance(value.scope, new=False),)
        return ()

    def after_method(self, rows: Rows, call: Invoke, frame: Frame) -> Values:
        """The result of one of the ORM's own methods."""
        row = Instance(rows.model, new=False)
        if _GIVES_A_ROW.fullmatch(call.name):
            return (row,)
        if _GIVES_A_PAIR.fullmatch(call.name):
            return (Items((row,)),)
        if _GIVES_NO_ROW.fullmatch(call.name):
            return UNKNOWN
        if call.name in ("using", "db_manager"):
            alias = literal(self._resolver.value(call.argument(0), frame))
            return (Rows(rows.model, rows.managers, alias and str(alias.value)),)
        return (Rows(rows.model, rows.managers, rows.alias),)

    def after_function(self, call: Invoke, frame: Frame) -> Values:
        """The result of a library's function that takes a model, or names one."""
        name, classes = call.name, self._resolver.classes
        if name == "get_user_model":
            return (Class(classes.user_model),) if classes.user_model else ()
        if name in _LOADS_A_MODEL:
            words = [literal(self._resolver.value(each, frame)) for each in call.arguments]
            model = classes.model_named(".".join(str(word.value) for word in words if word))
            return (Class(model),) if model else ()
        gives_a_row = name in _TAKES_A_MODEL_FOR_A_ROW or name == "scalar"
        if not (gives_a_row or name in _TAKES_A_MODEL_FOR_ROWS or name in _RUNS_A_QUERY):
            return ()
        for value in self._resolver.value(call.argument(0), frame):
            model = (
                value.model
                if type(value) is Rows
                else value.scope
                if type(value) is Class
                else None
            )
            if model and self.is_table(model):
                return (Instance(model, new=False) if gives_a_row else Rows(model),)
        return ()
