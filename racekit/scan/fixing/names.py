"""What the names in a scope are bound to, so that new code means what it should."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
SCOPES = (*FUNCTIONS, ast.Lambda, ast.ClassDef)


class Binding(NamedTuple):
    node: ast.AST
    imported: str = ""
    """The dotted name of what an import binds."""


class Scope:
    def __init__(self, node: ast.AST, parent: Scope | None = None) -> None:
        self.node, self.parent = node, parent
        self._children: dict[ast.AST, Scope] = {}

    def child(self, node: ast.AST) -> Scope:
        return self._children.setdefault(node, Scope(node, self))

    @cached_property
    def bindings(self) -> dict[str, list[Binding]]:
        body = getattr(self.node, "body", [])
        nodes = list(body) if isinstance(body, list) else [body]
        if isinstance(self.node, (*FUNCTIONS, ast.Lambda)):
            nodes.append(self.node.args)
        bindings = defaultdict(list)
        for node in nodes:
            for name, imported in _bound_by(node):
                bindings[name].append(Binding(node, imported))
            if not isinstance(node, SCOPES):
                nodes.extend(ast.iter_child_nodes(node))
        return dict(bindings)

    def visible(self) -> Iterator[Scope]:
        """Where a name is looked up, in order. A method does not see its class's names."""
        scope: Scope | None = self
        while scope:
            if scope is self or not isinstance(scope.node, ast.ClassDef):
                yield scope
            scope = scope.parent

    def home_of(self, name: str) -> Scope | None:
        return next((scope for scope in self.visible() if name in scope.bindings), None)


def names_in(node: ast.AST) -> set[str]:
    found = (inner for inner in ast.walk(node) if isinstance(inner, ast.Name | ast.arg))
    return {name.id if isinstance(name, ast.Name) else name.arg for name in found}


def stored_in(node: ast.AST) -> set[str]:
    names = (inner for inner in ast.walk(node) if isinstance(inner, ast.Name))
    return {name.id for name in names if type(name.ctx) is not ast.Load}


def free_in(node: ast.AST) -> set[str]:
    """The names that a function or a generator takes from the code around it."""
    parameters = {inner.arg for inner in ast.walk(node) if isinstance(inner, ast.arg)}
    return names_in(node) - stored_in(node) - parameters


def _bound_by(node: ast.AST) -> Iterator[tuple[str, str]]:
    match node:
        case ast.Name(id=name, ctx=ast.Store() | ast.Del()) | ast.arg(arg=name):
            yield name, ""
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            yield node.name, ""
        case ast.ExceptHandler(name=str(name)) | ast.MatchAs(name=str(name)):
            yield name, ""
        case ast.Import(names=aliases):
            for alias in aliases:
                top = alias.name.partition(".")[0]
                yield (alias.asname, alias.name) if alias.asname else (top, top)
        case ast.ImportFrom(names=aliases, module=module, level=level):
            for alias in aliases:
                yield alias.asname or alias.name, f"{'.' * level}{module or ''}.{alias.name}"
