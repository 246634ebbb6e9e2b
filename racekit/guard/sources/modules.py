"""A project's files as modules and scopes, each parsed only once something needs it."""

from __future__ import annotations

import ast
import re
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from racekit.libraries import LIBRARIES

# The patterns of all the queue libraries, joined so that one match tries them all.
SOURCES = [library.source for library in LIBRARIES if library.source]
ENQUEUE_METHOD = re.compile("|".join(route for each in SOURCES for route in each.enqueues))
ENQUEUES_WHEN_CALLED = re.compile("|".join(s.callable_jobs for s in SOURCES if s.callable_jobs))
PACKAGES = re.compile(rf"({'|'.join(each.packages or each.word for each in SOURCES)})\b")

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
DEFINITIONS = (*FUNCTIONS, ast.ClassDef)


class Modules:
    """A module is known by its path without `.py`, and a package by its directory."""

    def __init__(self, files: Iterable[Path]) -> None:
        self.texts: dict[Path, bytes] = {}
        self._files: dict[Path, Path | None] = {}
        self._scopes: dict[Path, Scope | None] = {}
        self._by_name: dict[str, list[Path]] = defaultdict(list)
        for file in files:
            with suppress(OSError):
                self.texts[file] = file.read_bytes()
                whole = file.absolute()
                self._add(whole.parent if file.stem == "__init__" else whole.with_suffix(""), file)

    def _add(self, module: Path, file: Path | None) -> None:
        if module not in self._files:
            self._files[module] = None
            self._by_name[module.name].append(module)
            self._add(module.parent, None)
        if file:
            self._files[module] = file

    def __contains__(self, module: Path) -> bool:
        return module in self._files

    def module_scope(self, module: Path) -> Scope | None:
        return self.scope(file) if (file := self._files.get(module)) else None

    def scope(self, file: Path) -> Scope | None:
        """None for a file that does not parse."""
        if file not in self._scopes:
            self._scopes[file] = None
            ignore_bad_escapes = warnings.catch_warnings(action="ignore")
            with ignore_bad_escapes, suppress(SyntaxError, ValueError, RecursionError, MemoryError):
                self._scopes[file] = Scope(ast.parse(self.texts[file]), file)
        return self._scopes[file]

    def top_package(self, parts: list[str], importer: Path) -> Path | None:
        """Where an absolute import starts. sys.path is unknown, so the likeliest place wins."""
        if parts[0] in sys.stdlib_module_names or PACKAGES.fullmatch(parts[0]):
            return None

        def likelihood(top: Path) -> tuple[int, bool, int]:
            found = sum(top.joinpath(*parts[1:end]) in self for end in range(2, len(parts) + 1))
            shared = set(top.parents) & set(importer.absolute().parents)
            return found, self._files.get(top.parent) is None, len(shared)

        return max(self._by_name.get(parts[0], ()), key=likelihood, default=None)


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
    """What each name in a module, class or function is bound to, in whatever order."""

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
