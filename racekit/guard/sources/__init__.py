"""Finds the enqueue calls in a project's source, importing nothing."""

from __future__ import annotations

import ast
import gc
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from racekit.guard.sources.modules import (
    ENQUEUE_METHOD,
    ENQUEUES_WHEN_CALLED,
    FUNCTIONS,
    SOURCES,
    Modules,
    Scope,
)
from racekit.guard.sources.values import Resolver
from racekit.scan.fixing.sites import callee_name

_CALLS_ITS_ARGUMENT = ("partial", "on_commit", "after_commit", "add_task", "sync_to_async")


@dataclass(frozen=True, slots=True, order=True)
class EnqueueCall:
    file: Path
    line: int
    end_line: int
    text: str
    deferred: bool = False
    """It is, or is inside, a commit callback."""


def enqueue_calls(files: Iterable[Path], named: Sequence[str] = ()) -> list[EnqueueCall]:
    """Sorted. A call on an object whose origin the source does not show is left out."""
    modules = Modules(files)
    finder = _Finder(modules, named)
    calls: list[EnqueueCall] = []
    with _collector_paused():
        for file in _promising_files(modules, finder, named):
            if scope := modules.scope(file):
                with suppress(RecursionError):
                    calls.extend(finder.calls(scope))
    return sorted(calls)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Walking the syntax trees again and again, to free nothing, would double the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _promising_files(modules: Modules, finder: _Finder, named: Sequence[str]) -> Iterator[Path]:
    markers = {marker.encode() for library in finder.in_use for marker in library.markers}
    markers.update(re.split("[.:]", name)[-1].encode() for name in named)
    callable_jobs = finder.callable_jobs()
    for file, text in modules.texts.items():
        if any(marker in text for marker in markers) or any(
            (file == home or _module_name(home) in text) and names.search(text)
            for home, names in callable_jobs.items()
        ):
            yield file


def _module_name(file: Path) -> bytes:
    return os.fsencode(file.parent.name if file.stem == "__init__" else file.stem)


def _defers(node: ast.AST) -> bool:
    return callee_name(node).endswith(("on_commit", "after_commit"))


def _commit_callbacks(scope: Scope) -> Iterator[ast.AST]:
    """The partials, lambdas and inner functions that this scope hands to a commit hook."""
    for node in scope.nodes:
        if isinstance(node, ast.Call) and _defers(node):
            for given in (*node.args[:1], *(each.value for each in node.keywords[:1])):
                yield from _callables(given, scope)


def _callables(node: ast.AST, scope: Scope) -> Iterator[ast.AST]:
    match node:
        case ast.Lambda():
            yield node
        case ast.Call(args=[first, *_]) if callee_name(node) == "partial":
            yield node
            yield from _callables(first, scope) if isinstance(first, ast.Name) else ()
        case ast.Name(id=name) if not isinstance(scope.node, ast.Module):
            # One that the scope also calls by itself may run at any time.
            if not any(callee_name(other) == name for other in scope.nodes):
                for bound in scope.bindings.get(name, ()):
                    if isinstance(bound, ast.AST) and (
                        isinstance(bound, (*FUNCTIONS, ast.Lambda))
                        or callee_name(bound) == "partial"
                    ):
                        yield bound


class _Finder:
    def __init__(self, modules: Modules, named: Sequence[str]) -> None:
        self._modules = modules
        self._resolver = Resolver(modules)
        self._named = {
            value
            for name in named
            if isinstance(value := self._resolver.dotted(name), Scope)
            or value == name.replace(":", ".")
        }
        self.in_use = [each for each in SOURCES if self._imports(each.word.encode())]
        self._unmistakable = {method for each in self.in_use for method in each.unmistakable}

    def _imports(self, library: bytes) -> bool:
        statement = re.compile(rb"(?:from|import|,) (?:django[._])?" + library)
        texts = self._modules.texts.values()
        return any(library in text and statement.search(text) for text in texts)

    def callable_jobs(self) -> dict[Path, re.Pattern[bytes]]:
        """The names of the jobs that a plain call enqueues, by the file that defines them."""
        decorators = "|".join(each.job_decorator for each in self.in_use if each.job_decorator)
        if not decorators:
            return {}
        tasks, decorator = {}, re.compile(decorators.encode())
        for file, text in self._modules.texts.items():
            if decorator.search(text) and (scope := self._modules.scope(file)):
                functions = (node for node in scope.nodes if isinstance(node, FUNCTIONS))
                if names := [node.name for node in functions if self._is_callable_job(node, scope)]:
                    tasks[file] = re.compile(rf"(?:{'|'.join(names)})\b".encode())
        return tasks

    def calls(self, scope: Scope, *, deferred: bool = False) -> Iterator[EnqueueCall]:
        # What a named function does inside is part of its caller's enqueue.
        if scope in self._named:
            return
        callbacks = set(_commit_callbacks(scope))
        for node in scope.nodes:
            if isinstance(node, ast.Call) and self._enqueues(node, scope):
                end_line = node.end_lineno or node.lineno
                waits = deferred or node in callbacks or _defers(node)
                yield EnqueueCall(scope.file, node.lineno, end_line, ast.unparse(node), waits)
        for inner in scope.inner_scopes():
            yield from self.calls(inner, deferred=deferred or inner.node in callbacks)

    def _enqueues(self, call: ast.Call, scope: Scope) -> bool:
        if self._is_method(call.func, scope) or self._is_callable_job(call.func, scope):
            return True
        if self._has_telltale_keyword(call, scope):
            return True
        arguments = (*call.args, *(keyword.value for keyword in call.keywords))
        if any(self._is_method(argument, scope) for argument in arguments):
            return True
        # A job is passed around for many reasons, such as to revoke it.
        return callee_name(call) in _CALLS_ITS_ARGUMENT and any(
            self._is_callable_job(argument, scope) for argument in call.args[:1]
        )

    def _has_telltale_keyword(self, call: ast.Call, scope: Scope) -> bool:
        method = getattr(call.func, "attr", "")
        telltale = {word for each in self.in_use for word in each.telltale_keywords.get(method, ())}
        return any(keyword.arg in telltale for keyword in call.keywords) and not isinstance(
            self._resolver.value(call.func, scope), Scope
        )

    def _is_method(self, node: ast.expr, scope: Scope) -> bool:
        if not isinstance(node, ast.Name | ast.Attribute):
            return False
        value = self._resolver.value(node, scope)
        if value in self._named or (isinstance(value, str) and ENQUEUE_METHOD.fullmatch(value)):
            return True
        return getattr(node, "attr", None) in self._unmistakable and not isinstance(value, Scope)

    def _is_callable_job(self, node: ast.AST, scope: Scope) -> bool:
        value = self._resolver.value(node, scope)
        return isinstance(value, str) and bool(ENQUEUES_WHEN_CALLED.fullmatch(value))
