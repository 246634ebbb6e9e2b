"""What each name in a module, class or function is bound to, in whatever order."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
DEFINITIONS = (*FUNCTIONS, ast.ClassDef)


class Imported(NamedTuple):
    module: str
    level: int = 0
    name: str | None = None
    top_only: bool = False
    """`import a.b` binds `a`."""


class Typed(NamedTuple):
    annotation: ast.expr


Binding = Imported | Typed | ast.AST | None
"""None hides an outer name behind a value that cannot be known."""


class Scope:
    def __init__(self, node: ast.AST, file: Path, parent: Scope | None = None) -> None:
        self.node, self.file, self.parent = node, file, parent
        self._children: dict[ast.AST, Scope] = {}

    def child(self, node: ast.AST) -> Scope:
        if node not in self._children:
            self._children[node] = Scope(node, self.file, self)
        return self._children[node]

    @cached_property
    def nodes(self) -> list[ast.AST]:
        """Everything that runs in this scope. Inner scopes are listed but not entered."""
        body = getattr(self.node, "body", [])
        nodes = list(body) if isinstance(body, list) else [body]
        for node in nodes:
            if not isinstance(node, (*DEFINITIONS, ast.Lambda)):
                nodes.extend(ast.iter_child_nodes(node))
        return nodes

    @cached_property
    def bindings(self) -> dict[str, list[Binding]]:
        """Attributes of `self` are under names like "self.queue"."""
        bindings: dict[str, list[Binding]] = defaultdict(list)
        if isinstance(self.node, (*FUNCTIONS, ast.Lambda)):
            for node in ast.iter_child_nodes(self.node.args):
                if isinstance(node, ast.arg):
                    bindings[node.arg].append(node.annotation and Typed(node.annotation))
        for inner in self.nodes:
            for name, binding in _bound_by(inner):
                bindings[name].append(binding)
        return dict(bindings)

    def inner_scopes(self) -> Iterator[Scope]:
        return (self.child(n) for n in self.nodes if isinstance(n, (*DEFINITIONS, ast.Lambda)))

    def visible(self) -> Iterator[Scope]:
        """Where a name is looked up, in order. A method does not see its class's names."""
        scope: Scope | None = self
        while scope:
            if scope is self or not isinstance(scope.node, ast.ClassDef):
                yield scope
            scope = scope.parent


def _bound_by(node: ast.AST) -> Iterator[tuple[str, Binding]]:
    match node:
        case ast.Name(id=name, ctx=ast.Store()):
            yield name, None
        case ast.Assign(targets=targets, value=value):
            yield from ((name, value) for target in targets if (name := _name(target)))
        case ast.AnnAssign(target=target) if name := _name(target):
            yield from ((name, node.value), (name, Typed(node.annotation)))
        case ast.NamedExpr(target=ast.Name(id=name), value=value):
            yield name, value
        case ast.withitem(optional_vars=ast.Name(id=name), context_expr=value):
            yield name, value
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            yield node.name, node
        case ast.Import(names=aliases):
            for alias in aliases:
                name = alias.asname or alias.name.partition(".")[0]
                yield name, Imported(alias.name, top_only=not alias.asname)
        case ast.ImportFrom(names=aliases, module=module, level=level):
            for alias in aliases:
                yield alias.asname or alias.name, Imported(module or "", level, alias.name)


def _name(target: ast.expr) -> str:
    match target:
        case ast.Name(id=name):
            return name
        case ast.Attribute(value=ast.Name(id="self"), attr=name):
            return f"self.{name}"
    return ""
