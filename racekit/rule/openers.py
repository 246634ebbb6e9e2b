"""Says, in the user's terms, what opened a transaction."""

from __future__ import annotations

import inspect
import linecache
from types import CodeType
from typing import NamedTuple

from racekit.probes.stacks import Call, Stack
from racekit.probes.transactions import Level
from racekit.rule.call_paths import name_of
from racekit.rule.django_shapes import ADMIN
from racekit.rule.judging import UnsafeEnqueue
from racekit.rule.project import Place, Project, Role

_PLUMBING = {"__enter__", "__init__", "inner", "manager_method"}


class Opener(NamedTuple):
    place: Place
    words: str
    name: str
    """The same through edits that only move lines."""


def opener_of(unsafe: UnsafeEnqueue, project: Project, calls: Stack) -> Opener:
    """`calls` are the project's frames at the enqueue."""
    if (level := unsafe.level) is None:
        assert unsafe.enqueue.skipped is not None
        name = unsafe.enqueue.skipped.name
        words = f"{name} in production, though this test skips it"
        return Opener(_entry(calls, project), words, name)
    return opener_at(level, project, calls)


def opener_at(level: Level, project: Project, calls: Stack) -> Opener:
    entry, stack = _entry(calls, project), level.stack
    if level.origin.name:
        return Opener(entry, level.origin.name, level.origin.name)
    inside = _library_calls_below_the_project(stack, project)
    if any("django/contrib/admin/" in code.co_filename.replace("\\", "/") for code, _ in inside):
        return Opener(entry, f"{ADMIN}'s own transaction", ADMIN)
    if code := _decorated(level, project):
        place = project.place_at(code, _decorator_line(code))
        return Opener(place, f"the decorator on {place.function}", name_of(code, project))
    own = project.own_calls(stack)
    if not own or _is_left_by_a_fixture(level):
        return Opener(entry, _words_without_a_line(level, inside), "its caller")
    place, name = project.place(own[0]), name_of(own[0][0], project)
    if not level.origin.explicit:
        return Opener(place, f"the first use of the {_holder(level)}, in {place.function}", name)
    if level.transaction.link.library == "Django" and (called := _call_that_opened(inside)):
        return Opener(place, f"{called} in {place.function}, which opens its own", name)
    return Opener(place, f"a transaction block in {place.function}", name)


def _call_that_opened(inside: Stack) -> str | None:
    """None where the project entered `atomic` itself."""
    for code, _ in reversed(inside):
        file = code.co_filename.replace("\\", "/")
        if file.endswith("django/db/transaction.py"):
            break
        if code.co_name not in _PLUMBING and not file.endswith("/contextlib.py"):
            many = "many-to-many " if "ManyRelatedManager" in code.co_qualname else ""
            return f"the {many}call to {code.co_name}()"
    return None


def _entry(calls: Stack, project: Project) -> Place:
    application = [call for call in calls if project.role(call[0]) is Role.APPLICATION] or calls
    return project.place_at(application[-1][0], _definition_line(application[-1][0]))


def _is_left_by_a_fixture(level: Level) -> bool:
    return level.unit is not None and level.unit.kind == "fixture" and not level.origin.explicit


def _words_without_a_line(level: Level, inside: Stack) -> str:
    packages = (
        code.co_filename.replace("\\", "/").partition("-packages/")[2] for code, _ in inside
    )
    library = next((name for name in reversed(list(packages)) if name), "").partition("/")[0]
    if level.origin.explicit and library:
        return f"a transaction block in the package {library}"
    return f"the first use of the {_holder(level)} that it was given"


def _holder(level: Level) -> str:
    return "connection" if level.transaction.link.physical else "session"


def _library_calls_below_the_project(stack: Stack, project: Project) -> list[Call]:
    calls = []
    for call in stack:
        if project.owns(call[0]):
            break
        if project.role(call[0]) is Role.LIBRARY:
            calls.append(call)
    return calls


def _decorated(level: Level, project: Project) -> CodeType | None:
    function = level.origin.decorated
    code = getattr(inspect.unwrap(function), "__code__", None) if function else None
    return code if isinstance(code, CodeType) and project.owns(code) else None


def _decorator_line(code: CodeType) -> int:
    lines = range(code.co_firstlineno, _definition_line(code))
    atomic = (n for n in lines if "atomic" in linecache.getline(code.co_filename, n))
    return next(atomic, code.co_firstlineno)


def _definition_line(code: CodeType) -> int:
    lines = range(code.co_firstlineno, code.co_firstlineno + 50)
    starts = ("def ", "async def ")
    found = (n for n in lines if linecache.getline(code.co_filename, n).lstrip().startswith(starts))
    return code.co_firstlineno if code.co_name.startswith("<") else next(found, code.co_firstlineno)
