"""Follows imports, assignments, annotations and decorators to where a value comes from."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from pathlib import Path

from racekit.guard.sources.modules import (
    DEFINITIONS,
    FUNCTIONS,
    PACKAGES,
    Binding,
    Imported,
    Modules,
    Scope,
    Typed,
)

Value = str | Path | Scope | tuple[Scope] | None
"""A route into a library, like `rq.Queue().enqueue`; the project's own module; its function or
class; an instance of its class; or unknown."""


class Resolver:
    def __init__(self, modules: Modules) -> None:
        self._modules = modules
        self._known: dict[Hashable, Value] = {}

    def value(self, node: Binding, scope: Scope) -> Value:
        return self._once((node, scope), lambda: self._evaluate(node, scope))

    def dotted(self, name: str) -> Value:
        parts = name.replace(":", ".").split(".")
        return self._descend(self._modules.top_package(parts, Path()) or parts[0], parts[1:])

    def _once(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        if key not in self._known:
            # A definition that leads back to itself finds this.
            self._known[key] = None
            self._known[key] = compute()
        return self._known[key]

    def _evaluate(self, node: Binding, scope: Scope) -> Value:
        match node:
            case ast.Name(id="self") if classes := _enclosing_classes(scope):
                return (classes[0],)
            case ast.Name(id=name):
                owner = next((s for s in scope.visible() if name in s.bindings), None)
                return self._bound(owner or [*scope.visible()][-1], name)
            case ast.Attribute(value=inner, attr=name):
                return self._attribute(self.value(inner, scope), name)
            case ast.Call(func=inner):
                return self._call(self.value(inner, scope))
            case ast.Await(value=inner) | ast.BinOp(left=inner, op=ast.BitOr()):
                return self.value(inner, scope)
            case ast.BoolOp(values=options):
                return _first(self.value(option, scope) for option in options)
            case ast.IfExp():
                return self.value(node.body, scope) or self.value(node.orelse, scope)
            case ast.Subscript(value=inner) if isinstance(route := self.value(inner, scope), str):
                return f"{route}[]"
            case Imported():
                return self._imported(node, scope.file)
            case Typed(annotation):
                return self._call(self.value(_bare_type(annotation), scope))
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                for decorator in node.decorator_list:
                    result = self._call(self.value(decorator, scope))
                    if isinstance(result, str) and PACKAGES.match(result) and _is_job(result):
                        return result
                return scope.child(node)
        return None

    def _bound(self, scope: Scope, name: str) -> Value:
        if name in scope.bindings:
            return _first(self.value(binding, scope) for binding in scope.bindings[name])
        stars = (b for b in scope.bindings.get("*", ()) if isinstance(b, Imported))
        found = (self.value(star._replace(name=name), scope) for star in stars)
        return _first(value for value in found if value and not _is_foreign(value))

    def _imported(self, imported: Imported, file: Path) -> Value:
        parts = [part for part in (*imported.module.split("."), imported.name) if part]
        if imported.level:
            parents = file.absolute().parents
            return self._descend(parents[min(imported.level, len(parents)) - 1], parts)
        top = self._modules.top_package(parts, file) or parts[0]
        return top if imported.top_only else self._descend(top, parts[1:])

    def _descend(self, value: Value, names: list[str]) -> Value:
        for name in names[:-1]:
            in_package = isinstance(value, Path) and value / name in self._modules
            value = value / name if in_package else self._attribute(value, name)  # type: ignore[operator]
        return self._attribute(value, names[-1]) if names else value

    def _attribute(self, value: Value, name: str) -> Value:
        match value:
            case str():
                return f"{value}.{name}"
            case Path():
                scope = self._modules.module_scope(value)
                submodule = value / name if value / name in self._modules else None
                return (scope and self._bound(scope, name)) or submodule
            case Scope(node=ast.ClassDef()):
                return self._once((value, name), lambda: self._member(value, name, lambda v: v))
            case (Scope() as cls,):
                return self._once((value, name), lambda: self._member(cls, name, self._call))
        return None

    def _member(self, cls: Scope, name: str, as_owner: Callable[[Value], Value]) -> Value:
        assigned = [method for method in cls.inner_scopes() if f"self.{name}" in method.bindings]
        if assigned or name in cls.bindings:
            in_methods = (self._bound(method, f"self.{name}") for method in assigned)
            return self._bound(cls, name) or _first(in_methods)
        bases = (self.value(base, cls.parent or cls) for base in getattr(cls.node, "bases", ()))
        found = (self._attribute(as_owner(base), name) for base in bases)
        return _first(value for value in found if not _is_foreign(value))

    def _call(self, value: Value) -> Value:
        match value:
            case str():
                return f"{value}()"
            case Scope(node=ast.ClassDef()):
                return (value,)
            case Scope(node=node) if isinstance(node, FUNCTIONS):
                results = [n.value for n in value.nodes if isinstance(n, ast.Return | ast.Yield)]
                declared = node.returns and Typed(node.returns)
                return _first(self.value(result, value) for result in (*results, declared))
        return None


def _first(values: Iterable[Value]) -> Value:
    return next(filter(None, values), None)


def _is_foreign(value: Value) -> bool:
    return isinstance(value, str) and not PACKAGES.match(value)


def _is_job(route: str) -> bool:
    return route.rstrip("()").endswith(("task", "job", "actor", ".background"))


def _enclosing_classes(scope: Scope) -> list[Scope]:
    methods = (s for s in scope.visible() if isinstance(s.node, DEFINITIONS))
    return [s.parent for s in methods if s.parent and isinstance(s.parent.node, ast.ClassDef)]


def _bare_type(annotation: ast.expr) -> ast.expr:
    match annotation:
        case ast.Constant(value=str(text)):
            with suppress(SyntaxError, ValueError):
                return _bare_type(ast.parse(text, mode="eval").body)
        case ast.Subscript(value=generic, slice=inner):
            if not ast.unparse(generic).endswith(("Optional", "Annotated")):
                return generic
            return _bare_type(inner.elts[0] if isinstance(inner, ast.Tuple) else inner)
    return annotation
