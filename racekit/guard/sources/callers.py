"""Finds the calls of one of the project's own functions."""

from __future__ import annotations

import ast
import linecache
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from racekit.guard.sources.modules import FUNCTIONS, Modules, Scope
from racekit.guard.sources.sites import CallSite, Source, callee_name
from racekit.guard.sources.values import Resolver


class Callers:
    def __init__(self, files: Iterable[Path]) -> None:
        self._modules = Modules(files)
        self._resolver = Resolver(self._modules)
        self._sources: dict[Path, Source | None] = {}
        self._found: dict[ast.AST, list[CallSite]] = {}

    def source(self, file: Path) -> Source | None:
        if file not in self._sources:
            self._sources[file] = Source.parse(file, linecache.getlines(str(file)))
        return self._sources[file]

    def of(self, site: CallSite) -> list[CallSite]:
        """The calls of the function that holds this site."""
        function = site.function
        if function not in self._found:
            self._found[function] = []
            if isinstance(function, FUNCTIONS):
                with suppress(RecursionError):
                    self._found[function].extend(self._calls(site.source.file, function))
        return self._found[function]

    def _calls(
        self, home: Path, function: ast.FunctionDef | ast.AsyncFunctionDef
    ) -> Iterator[CallSite]:
        name, texts = function.name.encode(), self._modules.texts
        # A call on an object of unknown origin counts only if no other function has this name.
        unique = sum(text.count(b"def %b(" % name) for text in texts.values()) == 1
        for file, text in texts.items():
            if not (name + b"(" in text or name + b" as " in text):
                continue
            if (source := self.source(file)) is None:
                continue
            aliases = (n for n in source.parents if isinstance(n, ast.alias))
            names = {function.name} | {a.asname for a in aliases if a.name == function.name}
            for node in source.parents:
                if isinstance(node, ast.Call) and callee_name(node) in names:
                    site = CallSite(source, node)
                    value = self._resolver.value(node.func, site.scope)
                    if isinstance(value, Scope):
                        if (value.file, getattr(value.node, "lineno", 0)) == (
                            home,
                            function.lineno,
                        ):
                            yield site
                    elif value is None and unique:
                        yield site
