"""A project's files as outlines, and which of them an import means."""

from __future__ import annotations

import re
import sys
import tokenize
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

from racekit.libraries import LIBRARIES
from racekit.scan.reading.outline import Constant, Expression, Outline, Scope, parts
from racekit.scan.reading.outlining import outline
from racekit.scan.reading.parsing import parse
from racekit.scan.results import Unread

MOST_BYTES = 2_000_000

SOURCES = {library.name: library.source for library in LIBRARIES if library.source}
QUEUE_PACKAGES = "|".join(each.packages or each.word for each in SOURCES.values())
_NEVER_THE_PROJECTS = re.compile(f"{QUEUE_PACKAGES}|django|sqlalchemy")
_SETTING_KEYS = {"ATOMIC_REQUESTS", *(key for each in SOURCES.values() for key in each.settings)}
_CODE = re.compile(rb"^\s*(async )?(def|class) |\blambda\b", re.MULTILINE)
_FOR_TESTS = re.compile(r"(^|[/_])test(s|ing)?(_settings)?\.py$")
_PINS = ("*.lock", "requirements*.txt", "requirements/*.txt", "pyproject.toml")

ModulePath = tuple[str, ...]
"""The folders and the file's stem, from the project's root. A package goes by its folder."""


class Codebase:
    def __init__(self, root: Path, files: Iterable[Path]) -> None:
        self.root = root
        self.files = [file.relative_to(root).as_posix() for file in files]
        self.unread: list[Unread] = []
        self.outlines: dict[str, Outline] = {}
        self._modules: dict[ModulePath, Scope | None] = {}
        self._by_name: dict[str, list[ModulePath]] = defaultdict(list)
        for file in self.files:
            try:
                self.outlines[file] = self._read(file)
            except (OSError, SyntaxError, ValueError, RecursionError, MemoryError) as error:
                self.unread.append(Unread(file, _why_unread(error)))
                self.outlines[file] = Outline(Scope(file))
            self._add(self.path_of(file), self.outlines[file].module)
        self.imports = {name for each in self.outlines.values() for name in each.imports}

    def _read(self, file: str) -> Outline:
        path = self.root / file
        if not path.is_file():
            raise ValueError("it is not a regular file, or its link is broken")
        if path.stat().st_size > MOST_BYTES:
            if _CODE.search(path.read_bytes()):
                raise ValueError(f"it is larger than {MOST_BYTES // 10**6} MB. Split it up")
            # A table of data holds no transaction.
            return Outline(Scope(file))
        with tokenize.open(path) as source:
            return outline(file, parse(source.read()), _SETTING_KEYS)

    def _add(self, path: ModulePath, module: Scope | None) -> None:
        if path not in self._modules:
            self._modules[path] = None
            self._by_name[path[-1] if path else self.root.name].append(path)
            self._add(path[:-1], None)
        if module:
            self._modules[path] = module

    def __contains__(self, path: ModulePath) -> bool:
        return path in self._modules

    def module(self, path: ModulePath) -> Scope | None:
        return self._modules.get(path)

    def scopes(self) -> Iterator[Scope]:
        return (scope for each in self.outlines.values() for scope in each.scopes)

    @staticmethod
    def path_of(file: str) -> ModulePath:
        path = tuple(file.removesuffix(".py").split("/"))
        return path[:-1] if path[-1] == "__init__" else path

    def dotted_name(self, scope: Scope) -> str:
        """As it would be imported: from the outermost package, or else from the root."""
        path = self.path_of(scope.file)
        first = int(path[:1] == ("src",))
        packages = (end - 1 for end in range(first + 1, len(path)) if self._modules.get(path[:end]))
        start = next(packages, first)
        return ".".join((*path[start:], scope.qualified_name))

    def top_package(self, names: list[str], importer: str) -> ModulePath | None:
        """Where an absolute import starts. sys.path is unknown, so the likeliest place wins."""
        if names[0] in sys.stdlib_module_names or _NEVER_THE_PROJECTS.fullmatch(names[0]):
            return None
        home = self.path_of(importer)

        def likelihood(top: ModulePath) -> tuple[int, bool, int]:
            found = sum((*top, *names[1:end]) in self for end in range(2, len(names) + 1))
            shared = sum(top[:end] == home[:end] for end in range(1, len(top)))
            return found, not (top and self._modules.get(top[:-1])), shared

        best = max(self._by_name.get(names[0], ()), key=likelihood, default=None)
        # `import stripe` is not the module `payments/stripe.py` inside a package.
        return best if best is not None and any(likelihood(best)[:2]) else None

    def settings(self, key: str) -> Iterator[tuple[str, Expression]]:
        """Each value that a key is given, with its file. The tests' settings are left out."""
        for file, each in self.outlines.items():
            if each.settings and not _FOR_TESTS.search(file):
                yield from ((file, value) for name, value in each.settings if name == key)

    def setting(self, key: str) -> list[object]:
        """The key's values. Of `env("NAME", default)`, the last literal is taken."""
        literals = (
            [part.value for part in parts(value) if type(part) is Constant]
            for _, value in self.settings(key)
        )
        return [found[-1] for found in literals if found]

    def version(self, package: str) -> tuple[int, ...] | None:
        """The version that the project's lock file or requirements pin."""
        name = package.replace("-", "[-_]")
        pin = rf"(?i)(?<![\w-]){name}(\[.*\])?(\"\nversion = \"| ?[=~]= ?)(\d+)\.(\d+)"
        found = re.search(pin, self._pins)
        return (int(found[3]), int(found[4])) if found else None

    @cached_property
    def _pins(self) -> str:
        files = (file for pattern in _PINS for file in sorted(self.root.glob(pattern)))
        return "\n".join(file.read_text("utf-8", "replace") for file in files if file.is_file())


def _why_unread(error: Exception) -> str:
    match error:
        case SyntaxError() if "too many" not in error.msg:
            where = f" at line {error.lineno}" if error.lineno else ""
            version = ".".join(map(str, sys.version_info[:2]))
            return (
                f"Python {version} cannot parse it{where}: {error.msg.rstrip('.?')}. Mend it, "
                "or run racekit with the project's Python"
            )
        case OSError():
            return f"it cannot be read: {error.strerror}"
        case UnicodeError():
            return "it is not in the encoding that Python would read it in. Save it as UTF-8"
        case ValueError():
            return str(error)
    return "it is nested more deeply than the scan follows. Split its longest expression or chain"
