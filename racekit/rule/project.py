"""Tells the project's application code from its tests and from libraries."""

from __future__ import annotations

import ast
import io
import linecache
import os
import re
import sys
import sysconfig
import textwrap
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum, auto
from functools import cached_property
from itertools import islice
from pathlib import Path
from types import CodeType, FrameType
from typing import TypeVar

from racekit.events import Site
from racekit.probes import stacks
from racekit.probes.stacks import Call, Stack

_OWN_PACKAGE = Path(__file__).resolve().parent.parent
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()
_INSTALLED = {"site-packages", "dist-packages"}
_TEST_FOLDERS = {"test", "tests"}
_TEST_FILE = re.compile(r"(test_.*|conftest|factories)\.py")
# An application may have a module about laboratory tests, or A/B tests.
_PERHAPS_A_TEST_FILE = re.compile(r"(.*_)?tests?\.py")
_TESTING = re.compile(
    rb"\b(pytest|unittest|mock|django\.test|\w*TestCase)\b|self\.assert"
    rb"|def test(?!_func\b)\w*\((?!\s*(self,\s*)?request\b)"
)
_IMPORT = re.compile(rb"^[ \t]*(?:from \S+ )?import (?:\([^)]*|[^#\n]*)", re.MULTILINE)
_SKIPPED_FOLDERS = {"node_modules", "migrations", "__pycache__", *_INSTALLED}
_BUILD_FOLDERS = {"build", "dist"}
# Comprehensions have frames of their own only before Python 3.12.
_ANONYMOUS = re.compile(r"\.<locals>|\.<(lambda|listcomp|dictcomp|setcomp|genexpr)>")

_QUOTE_WIDTH = 160

Value = TypeVar("Value")


class Role(IntEnum):
    APPLICATION = auto()
    TEST = auto()
    LIBRARY = auto()
    RACEKIT = auto()


_OWN_ROLES = (Role.APPLICATION, Role.TEST)


@dataclass(frozen=True, slots=True, order=True)
class Place(Site):
    function: str

    @property
    def name(self) -> str:
        return f"{self.file}::{self.function}"


class _Memo(dict[str, Value]):
    """A cache whose hits run no Python."""

    def __init__(self, compute: Callable[[str], Value]) -> None:
        self._compute = compute

    def __missing__(self, key: str) -> Value:
        return self.setdefault(key, self._compute(key))


class Project:
    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self._places: dict[tuple[object, ...], Place] = {}
        self._files = _Memo(self._classify)
        """By a code object's file name: its role, and the name to show."""
        self._owned = _Memo(lambda filename: self._files[filename][0] in _OWN_ROLES)

    def role(self, code: CodeType) -> Role:
        return self._files[code.co_filename][0]

    def role_of_file(self, relative: str) -> Role:
        return self._files[str(self.root / relative)][0]

    def owns(self, code: CodeType) -> bool:
        return self._owned[code.co_filename]

    def place(self, call: Call) -> Place:
        # Equal code objects can come from different files.
        key = (call[0].co_filename, call[0].co_firstlineno, call[0].co_qualname, call[1])
        if key not in self._places:
            self._places[key] = self.place_at(call[0], stacks.line_of(call))
        return self._places[key]

    def place_at(self, code: CodeType, line: int) -> Place:
        return Place(self._files[code.co_filename][1], line, _ANONYMOUS.sub("", code.co_qualname))

    def own_calls(self, stack: Stack) -> Stack:
        """The project's frames, innermost first, up to the test that they were called from."""
        calls = []
        for call in stack:
            if self._owned[call[0].co_filename]:
                calls.append(call)
                if self.is_test_function(call[0]):
                    break
        return calls

    def own_call(self, stack: Stack | None) -> Call | None:
        """The project's innermost frame."""
        return next((call for call in stack or () if self.owns(call[0])), None)

    def stack_to_own_call(self, skipped: int) -> Stack:
        """The running stack, as far as the project's first frame: far quicker than all of it."""
        stack, owned = [], self._owned
        frame: FrameType | None = sys._getframe(skipped + 1)
        while frame:
            code = frame.f_code
            stack.append((code, frame.f_lasti))
            if owned[code.co_filename]:
                return stack
            if code.co_name in stacks.RUNNER_ENTRIES:
                break
            frame = frame.f_back
        return stacks.capture()

    def is_test_function(self, code: CodeType) -> bool:
        return self.role(code) is Role.TEST and code.co_name.startswith(("test", "setUp"))

    def test_frame(self) -> FrameType | None:
        """The running test function's frame, or else the outermost one in a test's file."""
        owned = [frame for frame in stacks.frames() if self._owned[frame.f_code.co_filename]]
        tests = [frame for frame in owned if self.role(frame.f_code) is Role.TEST]
        named = [frame for frame in tests if frame.f_code.co_name.startswith("test")]
        return (named or tests)[-1] if tests else None

    def running_role(self) -> Role | None:
        """Whose code the innermost frame of the project is."""
        for frame in stacks.frames():
            if (role := self.role(frame.f_code)) in _OWN_ROLES:
                return role
        return None

    def source_bytes(self, file: str) -> bytes:
        """Empty if the file cannot be read."""
        return _read(self.root / file)

    def source_line(self, file: str, line: int) -> str:
        return linecache.getline(str(self.root / file), line).strip()

    def quote(self, place: Place) -> str:
        """The line, or on one line the whole statement that it is a fragment of."""
        line = self.source_line(place.file, place.line)
        if line.count("(") == line.count(")") and not line.startswith((")", ".")):
            return line
        source = "".join(linecache.getlines(str(self.root / place.file)))
        with warnings.catch_warnings(action="ignore"), suppress(SyntaxError, RecursionError):
            for node in ast.walk(ast.parse(source)):
                simple = isinstance(node, ast.Expr | ast.Assign | ast.AnnAssign | ast.Return)
                if simple and node.lineno <= place.line <= node.end_lineno:  # type: ignore[attr-defined]
                    return textwrap.shorten(ast.unparse(node), _QUOTE_WIDTH, placeholder=" ...")
        return line

    def application_files(self) -> Iterator[Path]:
        files = self._python_files()
        return (path for path in files if not self._is_test(path.relative_to(self.root)))

    def _python_files(self) -> Iterator[Path]:
        for folder, subfolders, names in os.walk(self.root):
            subfolders[:] = sorted(name for name in subfolders if _holds_source(Path(folder, name)))
            yield from (Path(folder, name) for name in sorted(names) if name.endswith(".py"))

    def _is_test(self, relative: Path) -> bool:
        if _is_plainly_a_test(relative):
            return True
        if not _PERHAPS_A_TEST_FILE.fullmatch(relative.name):
            return False
        text = _read(self.root / relative)
        if b"def " not in text or _TESTING.search(text):
            return True
        # With no test in it, it is either the tests' helper or the application's own.
        return os.fsencode(relative.stem) not in self._imported_by_the_application

    @cached_property
    def _imported_by_the_application(self) -> set[bytes]:
        """Every word of its import statements."""
        words: set[bytes] = set()
        for path in self._python_files():
            relative = path.relative_to(self.root)
            if not (_is_plainly_a_test(relative) or _PERHAPS_A_TEST_FILE.fullmatch(path.name)):
                words.update(re.findall(rb"\w+", b" ".join(_IMPORT.findall(_read(path)))))
        return words

    def _classify(self, filename: str) -> tuple[Role, str]:
        path = Path(filename).resolve()
        if not filename.endswith(".py") or path.name in ("manage.py", "runtests.py"):
            return Role.LIBRARY, filename
        if path.is_relative_to(_OWN_PACKAGE):
            return Role.RACEKIT, filename
        if installed := [n for n, part in enumerate(path.parts) if part in _INSTALLED]:
            # Under tox, the project's own package runs from site-packages.
            inner = Path(*path.parts[installed[-1] + 1 :])
            copies = [copy for copy in (inner, "src" / inner) if (self.root / copy).is_file()]
            if not copies:
                return Role.LIBRARY, inner.as_posix()
            path = self.root / copies[0]
        elif path.is_relative_to(_STANDARD_LIBRARY):
            return Role.LIBRARY, filename
        inside = path.is_relative_to(self.root)
        shown = path.relative_to(self.root) if inside else Path(os.path.relpath(path, self.root))
        return Role.TEST if self._is_test(shown) else Role.APPLICATION, shown.as_posix()


def position_of(call: Call) -> tuple[int | None, int | None, int | None, int | None]:
    """The first and last line, and the columns, of what the frame was evaluating."""
    code, offset = call
    return next(islice(code.co_positions(), offset // 2, None), (None, None, None, None))


def source_of(call: Call) -> str:
    """The text of the expression that the frame was evaluating."""
    code = call[0]
    first, last, start, end = position_of(call)
    if first is None or last is None or start is None or end is None:
        return ""
    lines = [linecache.getline(code.co_filename, n).encode() for n in range(first, last + 1)]
    lines[-1] = lines[-1][:end]
    lines[0] = lines[0][start:]
    return b"".join(lines).decode(errors="replace")


def _holds_source(folder: Path) -> bool:
    if folder.name in _SKIPPED_FOLDERS or folder.name.startswith("."):
        return False
    # Unlike Path.exists, this does not raise for a folder that belongs to another user.
    has = os.path.lexists
    if folder.name in _BUILD_FOLDERS:
        return has(folder / "__init__.py")
    return not (has(folder / "pyvenv.cfg") or has(folder / "conda-meta"))


def _read(file: Path) -> bytes:
    # Not with open(), which a running test may have mocked.
    with suppress(OSError), io.FileIO(file) as source:
        return source.readall()
    return b""


def _is_plainly_a_test(relative: Path) -> bool:
    return bool(_TEST_FILE.fullmatch(relative.name) or _TEST_FOLDERS & set(relative.parts[:-1]))
