"""Says what a library's method does to a transaction, by its name and by what it is called on."""

from __future__ import annotations

import re
import sys
from enum import Enum, auto

from racekit.probes.sql import Verb, commands
from racekit.scan.flow.state import WriteKind
from racekit.scan.reading.outline import (
    Attribute,
    Constant,
    Expression,
    Invoke,
    Store,
    last_name,
    parts,
    spelling,
)
from racekit.scan.reading.resolver import Resolver
from racekit.scan.reading.values import UNKNOWN, Class, Frame, Instance, Items, Route, Rows, Values

_MODEL_WRITE = re.compile(
    r"a?(save|save_base|save_m2m|save_model|save_related|save_formset|delete_model|form_valid"
    r"|create|create_(super)?user|(get|update)_or_create|bulk_(create|update)|delete|destroy"
    r"|perform_(create|update|destroy)|partial_update|delete_instance)"
)
_CHANGES_A_RELATION = re.compile(r"a?(add|remove|set|clear)")
_NOT_ROWS = re.compile(
    r"(?i)(cache|storage|redis\w*|client|api|file|image|session|\bs3|index)(\(\))?$"
)
_LOOKS_LIKE_ROWS = re.compile(
    r"\.(objects|filter\(\)|exclude\(\)|all\(\))|queryset|(^|[._])qs\b|^super"
)
_LIBRARY_MODEL = re.compile(r"\.objects\b|\.models\.[A-Z]|get_(user_)?model\(\)|get_object_or_404")
_SESSION_NAME = re.compile(r"(?i)(\w*_)?(db_?session|session|sess|db)")
_SESSION_WRITE = re.compile(r"add|add_all|merge|delete|flush|bulk_\w+")
_RUNS_SQL = re.compile(r"execute\w*|exec|exec_driver_sql|scalars?|fetch(val|row)?")
_CHANGES_A_ROW = {"add", "append", "extend", "remove", "populate_obj"}
_BUILDS_A_WRITE = {"insert", "update", "delete", "pg_insert"}
_HARMLESS_PACKAGES = {"django", "rest_framework", "sqlalchemy", "flask", "sentry_sdk", "structlog"}
_SOUNDS_LIKE_A_WRITE = re.compile(
    r"_?(create|update|delete|save|insert|upsert|store|assign|remove|mark|record|persist|set)_\w+"
)


class Ending(Enum):
    COMMIT = auto()
    ROLLBACK = auto()


class Writes:
    def __init__(self, resolver: Resolver) -> None:
        self._resolver, self._classes = resolver, resolver.classes
        self.uses_sessions = any(
            "sqlalchemy" in name or name == "sqlmodel" for name in resolver.codebase.imports
        )

    def effect(self, call: Invoke, owners: Values, frame: Frame) -> WriteKind | Ending | None:
        name = call.name
        if type(call.callee) is not Attribute:
            if self.uses_sessions and name == "setattr":
                return self._of_change(call, owners, frame)
            return self._of_function(call, frame)
        if name in ("commit", "rollback") and not call.arguments:
            if any(type(each) is Route and "nested" in each.text for each in owners):
                return None
            return Ending.COMMIT if name == "commit" else Ending.ROLLBACK
        if _RUNS_SQL.fullmatch(name):
            effect = self._of_statement(call.argument(0), frame)
            in_session = effect is WriteKind.STATEMENT and self._is_session(call.callee, owners)
            return WriteKind.SESSION if in_session else effect
        if _SESSION_WRITE.fullmatch(name) and self._is_session(call.callee, owners):
            return WriteKind.SESSION
        if self.uses_sessions and name in _CHANGES_A_ROW:
            return self._of_change(call, owners, frame)
        if name in ("update", "aupdate") or _MODEL_WRITE.fullmatch(name):
            return self._of_model_method(call, call.callee.owner, owners)
        if _CHANGES_A_RELATION.fullmatch(name):
            if any(type(each) is Rows for each in owners):
                return WriteKind.MODEL
            owner = call.callee.owner
            related = type(owner) is Attribute and owner.owner != "self" and owners == UNKNOWN
            return WriteKind.MODEL if related and not self.uses_sessions else None
        return self._of_function(call, frame)

    def _of_change(self, call: Invoke, owners: Values, frame: Frame) -> WriteKind | None:
        """For a call that is given a session's row, or that fills one of its collections."""
        if any(type(each) is Rows and not self._classes.is_mapped(each.model) for each in owners):
            return WriteKind.MODEL
        if any(type(each) is Items for each in owners):
            return None
        holder = getattr(getattr(call.callee, "owner", None), "owner", None)
        if call.name in ("setattr", "populate_obj"):
            holder = call.argument(0)
        if self._is_loaded_row(holder, frame):
            return WriteKind.ATTRIBUTE
        given = self._resolver.value(call.argument(0), frame)
        is_a_row = any(type(v) is Instance and self._classes.is_mapped(v.scope) for v in given)
        return WriteKind.UNSURE if is_a_row and call.name == "add" else None

    def _is_loaded_row(self, expression: Expression, frame: Frame) -> bool:
        for owner in self._resolver.value(expression, frame):
            if type(owner) is Instance and self._classes.is_mapped(owner.scope):
                return not owner.new
        model = self._classes.model_named(last_name(expression))
        return bool(model and self._classes.is_mapped(model))

    def _of_function(self, call: Invoke, frame: Frame) -> WriteKind | None:
        if not _SOUNDS_LIKE_A_WRITE.fullmatch(call.name):
            return None
        for callee in self._resolver.value(call.callee, frame):
            package = callee.text.partition(".")[0] if type(callee) is Route else ""
            if package in _HARMLESS_PACKAGES or package in sys.stdlib_module_names:
                return None
        return WriteKind.UNSURE

    def _of_model_method(self, call: Invoke, owner: Expression, owners: Values) -> WriteKind | None:
        text = spelling(owner)
        for each in owners:
            if type(each) is Rows:
                return WriteKind.SESSION if self._classes.is_mapped(each.model) else WriteKind.MODEL
            if type(each) is Route and "sqlalchemy" in each.text:
                return WriteKind.SESSION if ".query" in text else None
        if self.uses_sessions and re.search(r"\.query\b", text):
            return WriteKind.SESSION
        if all(type(each) is Route and not _LIBRARY_MODEL.search(each.text) for each in owners):
            # Another package's class may add its rows to the project's session.
            is_a_class = self.uses_sessions and last_name(owner)[:1].isupper()
            return WriteKind.UNSURE if is_a_class and call.name == "create" else None
        if call.name in ("update", "aupdate") and not _LOOKS_LIKE_ROWS.search(text):
            # A dictionary has this method too, and is seldom given only keywords.
            is_object = any(type(each) in (Instance, Class) for each in owners)
            return WriteKind.UNSURE if is_object or not call.arguments else None
        return None if _NOT_ROWS.search(text) else WriteKind.MODEL

    def _is_session(self, method: Attribute, owners: Values) -> bool:
        if any(
            type(each) is Route and re.search(r"(?i)sql.*session", each.text) for each in owners
        ):
            return True
        text = spelling(method.owner)
        is_named = _SESSION_NAME.fullmatch(text.removesuffix("()").rpartition(".")[2])
        return bool(self.uses_sessions and is_named and not text.endswith("request.session"))

    def _of_statement(self, statement: Expression, frame: Frame) -> WriteKind | Ending | None:
        within = list(parts(statement))
        if type(statement) is str:
            within += (p for each in frame.scope.bindings.get(statement, ()) for p in parts(each))
            within += (
                each for each in self._resolver.value(statement, frame) if type(each) is Constant
            )
        for part in within:
            if type(part) is Invoke and part.name in _BUILDS_A_WRITE:
                return WriteKind.STATEMENT
            if type(part) is Invoke and part.name == "select":
                return None
            if type(part) is Constant and isinstance(part.value, str):
                verbs = {command.verb for command in commands(part.value)}
                if Verb.COMMIT in verbs:
                    return Ending.COMMIT
                if verbs & {Verb.WRITE, Verb.READ}:
                    return WriteKind.STATEMENT if Verb.WRITE in verbs else None
        return WriteKind.UNSURE if statement else None

    def of_store(self, store: Store, frame: Frame) -> WriteKind | None:
        """In a session, to set an attribute of a loaded row is to write it."""
        if not self.uses_sessions or store.name.startswith("_") or frame.scope.name == "__init__":
            return None
        if spelling(store.value) == f"{spelling(store.owner)}.{store.name}":
            return None
        if self._is_loaded_row(store.owner, frame):
            return WriteKind.ATTRIBUTE
        is_given = store.owner in frame.scope.parameter_names[bool(frame.scope.owner) :]
        is_unknown = is_given and self._resolver.value(store.owner, frame) == UNKNOWN
        return WriteKind.UNSURE if is_unknown else None
