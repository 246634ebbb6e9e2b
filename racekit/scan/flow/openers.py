"""Says whether a context manager, a decorator or a dependency holds a transaction."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from racekit.scan.flow.state import Summary
from racekit.scan.reading.outline import (
    Attribute,
    Constant,
    Expression,
    Invoke,
    Operation,
    Scope,
    called_name,
    last_name,
    parts,
    spelling,
)
from racekit.scan.reading.resolver import CONTEXT_MANAGERS, Resolver
from racekit.scan.reading.values import (
    OPEN_CALL,
    Arguments,
    Class,
    Frame,
    Function,
    Instance,
    Route,
    Special,
    Value,
    Values,
    literal,
)
from racekit.scan.results import DatabaseLayer, Transaction

_DJANGO_BLOCK = re.compile(
    r"(django\.db\.transaction\.(atomic|Atomic|commit_on_success)|reversion\.(\w+\.)*create_revision"
    r"|django_subatomic\.db\.transaction(_if_not_already)?)(\(\))*"
)
_OTHER_BLOCK = {"transaction", "atomic", "in_transaction", "db_session"}
_CONNECTION = re.compile(
    r"((psycopg2?|sqlite3)\.(\w+\.)*(connect|Connection)|pool.*\.connection)\(\)$"
)
_CONNECTION_NAME = re.compile(r"(\w*_)?(conn|connection)")
_NOT_A_DATABASE = re.compile(r"(redis|kombu|aiokafka|aio_pika|pika|smtplib|http|socket|ssl)\b")


class Opened(NamedTuple):
    transaction: Transaction
    commits: bool = False
    """Its end commits what the caller wrote too. Others are savepoints inside a transaction."""
    per_request: bool = False


class Wrapping(NamedTuple):
    """What a function's decorators and dependencies do around its body."""

    opened: Opened | None = None
    defers: bool = False
    allowed_because: str | None = None


def allowance(expression: Expression) -> str | None:
    """The reason, if it is `racekit.allow(reason)`."""
    if type(expression) is Invoke and spelling(expression.callee) in ("racekit.allow", "allow"):
        reason = expression.argument(0, "reason")
        return str(reason.value) if type(reason) is Constant else "allowed in the code"
    return None


class Openers:
    def __init__(self, resolver: Resolver, summary_of: Callable[[Frame], Summary]) -> None:
        self._resolver, self._summary_of = resolver, summary_of
        self._uses_fastapi = "fastapi" in resolver.codebase.imports

    def of_block(self, manager: Expression, line: int, frame: Frame) -> Opened | None:
        values = self._resolver.value(manager, frame)
        found = next(filter(None, map(self._of_manager, values)), None)
        if found is None and not any(type(each) in (Function, Instance) for each in values):
            origins = [each.text for each in values if type(each) is Route]
            found = None if any(map(_NOT_A_DATABASE.match, origins)) else _by_name(manager, origins)
        if found is None:
            return None
        place = frame.scope.place(line)
        return _placed(
            found, f"a transaction block in {place.function}", frame.scope, line, ends=True
        )

    def _of_manager(self, value: Value) -> Opened | None:
        if type(value) is Route and _DJANGO_BLOCK.fullmatch(value.text):
            return self.django_block(value)
        if type(value) is Function and value.given:
            return _opened(self._summary_of(self._resolver.enter(value, Arguments())).yields_in)
        if type(value) is not Instance:
            return None
        if any(map(_DJANGO_BLOCK.fullmatch, self._resolver.classes.library_bases(value.scope))):
            return Opened(Transaction(None, "", "", DatabaseLayer.DJANGO))
        for name in ("__enter__", "__exit__", "__aexit__"):
            for method in self._resolver.attribute(value, name):
                if type(method) is Function:
                    summary = self._summary_of(self._resolver.enter(method, OPEN_CALL))
                    if summary.yields_in:
                        return _opened(summary.yields_in)
                    if name != "__enter__" and summary.state.committed:
                        return _opened(Transaction(None, "", "", DatabaseLayer.SESSION))
        return None

    def django_block(self, route: Route) -> Opened:
        alias, code = "default", ""
        for call, frame in route.calls[:1]:
            given = call.argument(0, "using")
            values = self._resolver.value(given, frame)
            if given and not any(type(v) is Function or v is Special.PLACEHOLDER for v in values):
                alias, code = self.alias(given, frame), spelling(given)
        code = code if alias == "" and re.fullmatch(r"[\w.]+", code) else ""
        return Opened(Transaction(None, "", "", DatabaseLayer.DJANGO, alias or None, code))

    def alias(self, given: Expression, frame: Frame) -> str:
        """Empty if it is computed."""
        if given is None or last_name(given) == "DEFAULT_DB_ALIAS":
            return "default"
        name = literal(self._resolver.value(given, frame))
        return str(name.value or "default") if name else ""

    def around(self, scope: Scope) -> Wrapping:
        opened, defers, reason = self._dependency(scope), False, None
        for decorator, line in scope.decorators:
            frame = self._resolver.frame_of(scope.parent or scope)
            reason = reason or allowance(decorator)
            found = self.of_decorator(decorator, frame)
            defers |= found.defers
            if found.opened and not opened:
                words = f"the decorator on {scope.qualified_name}"
                opened = _placed(found.opened, words, scope, line, ends=False)
        return Wrapping(opened or self._wrapped_by_a_call.get(scope), defers, reason)

    @cached_property
    def _wrapped_by_a_call(self) -> dict[Scope, Opened]:
        """`atomic(function)` is the decorator, written as a call."""
        found = {}
        for outline in self._resolver.codebase.outlines.values():
            for call, scope in outline.wiring:
                if type(call) is not Invoke or call.name != "atomic" or not call.arguments:
                    continue
                frame = self._resolver.frame_of(scope)
                for given in self._resolver.value(call.arguments[0], frame):
                    if type(given) is Function and (
                        opened := self.of_block(call, call.line, frame)
                    ):
                        found[given.scope] = opened
        return found

    def of_decorator(self, decorator: Expression, frame: Frame) -> Wrapping:
        if type(decorator) is Invoke and decorator.name == "method_decorator":
            given = decorator.argument(0, "decorator")
            inner = given.operands if type(given) is Operation else [given]
            return max(
                (self.of_decorator(each, frame) for each in inner), key=any, default=Wrapping()
            )
        for value in self._resolver.value(decorator, frame):
            results = [value]
            if type(value) is Function and not value.scope.has_decorator(*CONTEXT_MANAGERS):
                results = [*self._resolver.returned(value, Arguments(((Special.PLACEHOLDER,),)))]
            for result in results:
                if opened := self._of_manager(result):
                    return Wrapping(opened)
                if type(result) is Function and result is not value:
                    summary = self._summary_of(self._resolver.enter(result, OPEN_CALL))
                    if summary.calls_back_in or summary.defers_callback:
                        return Wrapping(_opened(summary.calls_back_in), summary.defers_callback)
            if type(value) is Route and called_name(decorator) in _OTHER_BLOCK:
                return Wrapping(Opened(Transaction(None, "", "", DatabaseLayer.CONNECTION)))
        return Wrapping()

    def _dependency(self, scope: Scope) -> Opened | None:
        """FastAPI runs a route inside the `yield` of each dependency, and of theirs."""
        if not (self._uses_fastapi and scope.decorators):
            return None
        waiting, seen = [scope], set()
        while waiting:
            for dependency, call in self._dependencies(waiting.pop()):
                if dependency not in seen:
                    seen.add(dependency)
                    waiting.append(dependency)
                    if found := self._summary_of(self._resolver.frame_of(dependency)).yields_in:
                        words = f"the dependency {dependency.name}"
                        name = dependency.place(0).name
                        lasts = call.keyword("scope") != Constant("function")
                        return Opened(
                            replace(found, words=words, name=name, commit=None), True, lasts
                        )
        return None

    def _dependencies(self, scope: Scope) -> Iterator[tuple[Scope, Invoke]]:
        frame = self._resolver.frame_of(scope.parent or scope)
        given = [(p.default, p.annotation) for p in scope.parameters]
        given += (
            (part, None)
            for each, _ in scope.decorators
            for part in parts(each)
            if type(part) is Invoke
        )
        for pair in given:
            values = [v for each in pair for v in self._resolver.value(each, frame)]
            for value in values:
                if type(value) is Route and value.text.endswith("Depends()"):
                    call, home = value.calls[-1]
                    named = call.argument(0, "dependency")
                    # A bare `Depends()` means the parameter's class.
                    for each in self._resolver.value(named, home) if named else values:
                        yield from ((found, call) for found in self._run_by_a_call_of(each))

    def _run_by_a_call_of(self, value: Value) -> list[Scope]:
        found: Values = (value,)
        if type(value) is Class:
            found = self._resolver.attribute(value, "__init__")
        elif type(value) is Instance:
            found = self._resolver.attribute(value, "__call__")
        return [each.scope for each in found if type(each) is Function]


def _opened(transaction: Transaction | None) -> Opened | None:
    """A wrapper's computed alias has no name in the code that uses the wrapper."""
    if transaction is None:
        return None
    return Opened(replace(transaction, alias_code=""), transaction.layer is DatabaseLayer.SESSION)


def _placed(opened: Opened, words: str, scope: Scope, line: int, *, ends: bool) -> Opened:
    place = scope.place(line)
    commit = place if ends else None
    transaction = replace(
        opened.transaction, opened_at=place, words=words, name=place.name, commit=commit
    )
    return opened._replace(transaction=transaction)


def _by_name(manager: Expression, origins: list[str]) -> Opened | None:
    name = called_name(manager)
    is_method = type(manager) is Invoke and type(manager.callee) is Attribute
    if is_method and name == "begin":
        return Opened(Transaction(None, "", "", DatabaseLayer.SESSION), commits=True)
    connection = Transaction(None, "", "", DatabaseLayer.CONNECTION)
    if name in _OTHER_BLOCK or spelling(manager) == "transaction.manager":
        return Opened(connection)
    is_bare = type(manager) is not Invoke and _CONNECTION_NAME.fullmatch(name)
    if any(map(_CONNECTION.search, origins)) or (
        is_bare and not any("sqlalchemy" in o for o in origins)
    ):
        return Opened(connection, commits=True)
    return None
