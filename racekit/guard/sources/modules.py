"""A project's files as modules, each parsed only once something needs it."""

from __future__ import annotations

import ast
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from racekit.guard.sources.libraries import PACKAGES
from racekit.guard.sources.scopes import Scope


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
