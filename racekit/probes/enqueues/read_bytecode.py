"""Says what a commit callback would publish, by reading its code instead of calling it."""

from __future__ import annotations

import dis
import inspect
from contextlib import suppress
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from racekit.probes.enqueues import call_registry
from racekit.probes.enqueues.call_registry import BuilderMethod, EnqueueMethod, reveal
from racekit.probes.publications import Publication

UNKNOWN = ...
_DEPTH = 2
# The NULL that the interpreter keeps beside a callable is left out of the stack here.
_NO_EFFECT = frozenset({"PUSH_NULL", "PRECALL", "EXTENDED_ARG", "NOP", "NOT_TAKEN"})
_LOADS = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_FAST")


def enqueued_by(callback: object) -> Publication | None:
    """The first job that it plainly enqueues. An argument that needs computing is `...`.

    None means only that the code does not show a job. If the callback runs, the probes see it then.
    """
    with suppress(Exception):
        if type(outcome := _call(callback, [], {}, _DEPTH)) is _Found:
            return outcome.publication
    return None


class _Found:
    def __init__(self, publication: Publication) -> None:
        self.publication = publication


def _call(callee: Any, args: list[Any], kwargs: dict[str, Any], depth: int) -> Any:
    callee = reveal(callee)
    if type(callee) is partial:
        return _call(callee.func, [*callee.args, *args], callee.keywords | kwargs, depth)
    with suppress(Exception):
        known = call_registry.known_call(callee)
        if isinstance(known, BuilderMethod):
            return known.build(*args, **kwargs)
        if isinstance(known, EnqueueMethod):
            publication = known.describe(*args, **kwargs)
            return _Found(publication) if publication else UNKNOWN
        if type(callee) is MethodType:
            return _call(callee.__func__, [callee.__self__, *args], kwargs, depth)
        if type(callee) is FunctionType and depth:
            return _Reader(callee, args, kwargs, depth - 1).read()
    return UNKNOWN


class _Reader:
    """Follows straight-line bytecode. Whatever else it meets yields UNKNOWN."""

    def __init__(self, function: Any, args: list[Any], kwargs: dict[str, Any], depth: int) -> None:
        self.code, self.globals, self.depth = function.__code__, function.__globals__, depth
        bound = inspect.signature(function, follow_wrapped=False).bind_partial(*args, **kwargs)
        bound.apply_defaults()
        self.locals = dict(bound.arguments)
        for name, cell in zip(self.code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):
                self.locals[name] = cell.cell_contents
        self.stack: list[Any] = []
        self.keywords: tuple[str, ...] = ()

    def read(self) -> Any:
        for instruction in dis.get_instructions(self.code):
            self._step(instruction)
            if self.stack and type(self.stack[-1]) is _Found:
                return self.stack[-1]
        return UNKNOWN

    def _pop(self, count: int) -> list[Any]:
        return [self.stack.pop() if self.stack else UNKNOWN for _ in range(count)][::-1]

    def _step(self, instruction: dis.Instruction) -> None:
        op, value, count = instruction.opname, instruction.argval, instruction.arg or 0
        push = self.stack.append
        if op.startswith(_LOADS):
            scope = self.globals if op == "LOAD_GLOBAL" else self.locals
            for name in value if isinstance(value, tuple) else (value,):
                push(scope.get(name, UNKNOWN))
        elif op in ("LOAD_CONST", "LOAD_SMALL_INT"):
            push(value)
        elif op in ("LOAD_ATTR", "LOAD_METHOD"):
            found = call_registry.attribute(reveal(*self._pop(1)), value)
            push(UNKNOWN if found is None else found)
        elif op == "STORE_FAST":
            [self.locals[value]] = self._pop(1)
        elif op in ("BUILD_TUPLE", "BUILD_LIST"):
            push((tuple if op == "BUILD_TUPLE" else list)(self._pop(count)))
        elif op == "BUILD_MAP" and not count:
            push({})
        elif op == "DICT_MERGE":
            first, second = self._pop(2)
            push(first | second if type(first) is type(second) is dict else {})
        elif op == "KW_NAMES":
            self.keywords = self.code.co_consts[count]
        elif op in ("CALL", "CALL_KW"):
            names = self._pop(1)[0] if op == "CALL_KW" else self.keywords
            self.keywords = ()
            kwargs = dict(zip(names, self._pop(len(names)), strict=True))
            callee, *args = self._pop(count - len(names) + 1)
            push(_call(callee, args, kwargs, self.depth))
        elif op == "CALL_FUNCTION_EX":
            named = self._pop(1)[0] if self.stack and type(self.stack[-1]) is dict else {}
            callee, spread = self._pop(2)
            args = list(spread) if type(spread) in (tuple, list) else []
            push(_call(callee, args, named, self.depth))
        elif op not in _NO_EFFECT:
            effect = dis.stack_effect(instruction.opcode, instruction.arg, jump=False)
            self._pop(max(1 - effect, 0))
            self.stack += [UNKNOWN] * max(effect, 1)
