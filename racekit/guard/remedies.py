"""The fix for an unsafe enqueue, fitted to the user's own code."""

from __future__ import annotations

import re
import textwrap
from contextlib import suppress
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

from racekit.guard.scanning import scanned
from racekit.probes.stacks import Stack, line_of
from racekit.rule.journal import Journal
from racekit.rule.judging import UnsafeEnqueue
from racekit.rule.project import Project, Role, position_of
from racekit.scan.fixing import advice
from racekit.scan.fixing.fitting import Fit, Fitter
from racekit.scan.fixing.results import Replacement
from racekit.scan.fixing.routes import Layer, Route, Routes, Step
from racekit.wording import AFTER_COMMIT_LEAVES_OPEN, after_commit_call, on_commit_call

_WIDTH = 96
_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>")
_ORM = re.compile(r"[/\\](django[/\\](db[/\\]models|dispatch)|sqlalchemy[/\\]orm)[/\\]")
_BY_A_LIBRARY = (
    "A library enqueues from a hook inside this call, and deferring the call would put off its "
    "write too. Use that library's setting for commit hooks, or racekit.defer_enqueues(...)."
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
    if code := advice.same_connection_call(publication.library, django=django):
        fix = f"{_comment(advice.STORE_WITH_THE_WRITES)}\n{code}"
        return Remedy(fix, "The job may still run twice, so keep it idempotent.")
    if _is_inside_the_orm(unsafe.enqueue.stack, project):
        return Remedy(_comment(f"{advice.NO_REWRITE} {_BY_A_LIBRARY}"))
    layer = Layer(django, link.alias if django else None, expires=not (django or link.physical))
    fit = None
    # A test may have mocked the file system. The finding matters more than its fix.
    with suppress(Exception):
        frames = _frames(unsafe, calls, journal, project)
        fit = _fit(
            project, frames, layer, publication.library == "Celery", publication.category == "job"
        )
    if fit is None:
        call = ("enqueue", ["..."])
        example = on_commit_call(*call, link.alias) if django else after_commit_call(*call)
        words = "racekit could not read this call. Put it off until the commit, in this way:"
        return Remedy(f"{_comment(words)}\n{example}")
    if (edit := fit.edit) is None:
        return Remedy(_comment(f"{advice.NO_REWRITE} {fit.words}"))
    words = (
        f"{fit.words} {advice.CALL_INSTALL}".strip() if fit.deferred and not django else fit.words
    )
    replacement = _fitter(project).replacement(edit, words)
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
def _fitter(project: Project) -> Fitter:
    return Fitter(Routes(project, scanned(project)))


# Many tests reach one path.
@lru_cache(maxsize=1024)
def _fit(
    project: Project, frames: tuple[_Frame, ...], layer: Layer, celery: bool, is_job: bool
) -> Fit | None:
    fitter, steps = _fitter(project), []
    for frame in frames:
        if site := fitter.routes.site(frame.file, frame.end_line, frame.end_column):
            steps.append(Step(site, frame.commit_line))
        elif not steps:
            return None
    return fitter.fit(Route(tuple(steps), layer, takes_an_id=celery, is_job=is_job))


def _test_change(unsafe: UnsafeEnqueue) -> str:
    roots = [chain[0] for chain in unsafe.enqueue.chains]
    if unsafe.link.library == "Django":
        return advice.UNDER_TEST_CASE if any(root.origin.test_case for root in roots) else ""
    joined = any(root.transaction.link.joined for root in roots)
    return advice.UNDER_A_WRAPPER if joined or (unsafe.level and unsafe.level.parent) else ""


def _comment(words: str) -> str:
    lines = textwrap.wrap(words, _WIDTH - 2, break_long_words=False, break_on_hyphens=False)
    return "\n".join(f"# {line}" for line in lines)
