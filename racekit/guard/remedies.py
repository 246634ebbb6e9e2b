"""The fix for an unsafe enqueue, fitted to the user's own code."""

from __future__ import annotations

import ast
import re
import textwrap
from contextlib import suppress
from functools import lru_cache
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from racekit.guard.sources.callers import Callers
from racekit.guard.sources.edits import Layer
from racekit.guard.sources.fitting import Fit, Fitter, Step
from racekit.guard.sources.sites import CallSite
from racekit.libraries import library_named
from racekit.probes.stacks import Stack, line_of
from racekit.rule.journal import Journal
from racekit.rule.judging import UnsafeEnqueue
from racekit.rule.project import Project, Role, position_of
from racekit.scan.fixing.results import Replacement
from racekit.wording import AFTER_COMMIT_LEAVES_OPEN, after_commit_call, on_commit_call

_WIDTH = 96
_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>")
_ORM = re.compile(r"[/\\](django[/\\](db[/\\]models|dispatch)|sqlalchemy[/\\]orm)[/\\]")
_NO_REWRITE = "No rewrite is safe here."
_BY_A_LIBRARY = (
    "A library enqueues from a hook inside this call, and deferring the call would put off its "
    "write too. Use that library's setting for commit hooks, or racekit.defer_enqueues(...)."
)
_INSTALL = "Call racekit.install() once, at start-up."
_UNDER_TEST_CASE = (
    "Under TestCase or pytest-django's db, on_commit callbacks never run. A test that expects "
    "the job needs `with self.captureOnCommitCallbacks(execute=True):` around its call, or the "
    "fixture django_capture_on_commit_callbacks."
)
_UNDER_A_WRAPPER = (
    "The transaction that wraps each test never commits, so the job would wait for ever. Call "
    "racekit.ignore_transaction(connection) in the fixture that opens it."
)


class Remedy(NamedTuple):
    fix: str
    """Code, below comments that explain it. Only comments where no rewrite is safe."""
    leaves_open: str = AFTER_COMMIT_LEAVES_OPEN
    replacement: Replacement | None = None
    test_change: str = ""


class _Frame(NamedTuple):
    file: str
    end_line: int | None
    end_column: int | None
    commit_line: int | None


def remedy(unsafe: UnsafeEnqueue, calls: Stack, journal: Journal, project: Project) -> Remedy:
    link, publication = unsafe.link, unsafe.enqueue.publication
    django = link.library == "Django"
    if not django and (code := library_named(publication.library).fix):
        advice = "# Store the job through the connection that holds the writes:"
        return Remedy(f"{advice}\n{code}", "The job may still run twice, so keep it idempotent.")
    if _is_inside_the_orm(unsafe.enqueue.stack, project):
        return Remedy(_comment(f"{_NO_REWRITE} {_BY_A_LIBRARY}"))
    layer = Layer(django, link.alias if django else None, expires=not (django or link.physical))
    fit = None
    # A test may have mocked the file system. The finding matters more than its fix.
    with suppress(Exception):
        frames = _frames(unsafe, calls, journal, project)
        fit = _fit(project, frames, layer, publication.library == "Celery")
    if fit is None:
        call = ("enqueue", ["..."])
        example = on_commit_call(*call, link.alias) if django else after_commit_call(*call)
        words = "racekit could not read this call. Put it off until the commit, in this way:"
        return Remedy(f"{_comment(words)}\n{example}")
    if (edit := fit.edit) is None:
        return Remedy(_comment(f"{_NO_REWRITE} {fit.words}"))
    words = f"{fit.words} {_INSTALL}".strip() if fit.deferred and not django else fit.words
    file = _shown(edit.file, project)
    replacement = Replacement(file, edit.line, edit.end_line, edit.text, [*edit.imports], words)
    fix = "\n".join(filter(None, [_comment(words), *edit.imports, replacement.code]))
    change = _test_change(unsafe) if fit.deferred else ""
    return Remedy(fix, replacement=replacement, test_change=change)


def _is_inside_the_orm(stack: Stack, project: Project) -> bool:
    below = takewhile(lambda call: not project.owns(call[0]), stack)
    return any(_ORM.search(code.co_filename) for code, _ in below)


def _frames(
    unsafe: UnsafeEnqueue, calls: Stack, journal: Journal, project: Project
) -> tuple[_Frame, ...]:
    """The calls from the enqueue out to the function that ends the transaction."""
    ending: Stack = []
    if level := unsafe.level:
        # A block ends on the line that opened it.
        ending = journal.endings.get(level) or (level.stack if level.origin.explicit else [])
    commits = {id(call[0]): call for call in reversed(ending)}
    frames: list[_Frame] = []
    for depth, call in enumerate(calls):
        if depth and project.role(call[0]) is not Role.APPLICATION:
            break
        commit = commits.get(id(call[0]))
        line = line_of(commit) if commit else None
        if depth and calls[depth - 1][0].co_name in _COMPREHENSIONS:
            frames[-1] = frames[-1]._replace(commit_line=line)
        else:
            _, end_line, _, end_column = position_of(call)
            frames.append(_Frame(project.place(call).file, end_line, end_column, line))
        if commit:
            break
    return tuple(frames)


@lru_cache(maxsize=1)
def _callers(project: Project) -> Callers:
    return Callers(project.application_files())


# Many tests reach one path.
@lru_cache(maxsize=1024)
def _fit(project: Project, frames: tuple[_Frame, ...], layer: Layer, celery: bool) -> Fit | None:
    callers, path = _callers(project), []
    for frame in frames:
        source = callers.source(project.root / frame.file)
        if site := source and source.call_ending_at(frame.end_line, frame.end_column):
            path.append(Step(site, frame.commit_line))
        elif not path:
            return None

    def where(site: CallSite, node: ast.AST) -> str:
        line = getattr(node, "handlers", None) or [node]
        return f"{_shown(site.source.file, project)}:{getattr(line[0], 'lineno', 1)}"

    return Fitter(layer, callers.of, where, takes_an_id=celery).fit(path)


def _test_change(unsafe: UnsafeEnqueue) -> str:
    roots = [chain[0] for chain in unsafe.enqueue.chains]
    if unsafe.link.library == "Django":
        return _UNDER_TEST_CASE if any(root.origin.test_case for root in roots) else ""
    joined = any(root.transaction.link.joined for root in roots)
    return _UNDER_A_WRAPPER if joined or (unsafe.level and unsafe.level.parent) else ""


def _shown(file: Path, project: Project) -> str:
    inside = file.is_relative_to(project.root)
    return (file.relative_to(project.root) if inside else file).as_posix()


def _comment(words: str) -> str:
    lines = textwrap.wrap(words, _WIDTH - 2, break_long_words=False, break_on_hyphens=False)
    return "\n".join(f"# {line}" for line in lines)
