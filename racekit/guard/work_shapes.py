"""What the code around a handover says: whose work it is, and whether it waits its turn."""

from __future__ import annotations

import ast
import dis
import linecache
import re
import threading
import warnings
from functools import lru_cache
from pathlib import Path
from types import CodeType
from typing import Any

from racekit.probes import stacks
from racekit.probes.context import Work
from racekit.probes.stacks import Call, Stack
from racekit.rule.journal import ObservedEnqueue
from racekit.rule.project import Project, Role

_RUNNER_FILE = re.compile(
    r"[\\/](threading\.py|(concurrent|multiprocessing|asyncio|gevent|eventlet|starlette|fastapi)"
    r"[\\/])"
)
# Not `gather`, `wait_for` or `to_thread`, which their caller awaits, nor what starts a pool's own
# threads.
_HANDS_OVER = re.compile(
    r"start|start_later|submit|apply|apply_async|_?(star|i)?map(_async|_unordered)?|<listcomp>"
    r"|create_task|_?ensure_future|run_in_executor|spawn\w*|add_task|__init__"
)
_DEFERRAL = str(Path(__file__).parent.parent / "deferral")
# asyncio's `wait_for` only sets a time limit.
_WAITS = re.compile(r"(?!wait_for$)_?(a?wait|acquire)(_\w+)?|(run|serve)_forever")
# With arguments, these are a dictionary's, a manager's or a string's.
_WAITS_IF_BARE = frozenset({"get", "get_nowait", "join", "result", "recv", "receive"})
_A_LOCK = re.compile(r"(?<!b)lock|mutex|condition", re.IGNORECASE)
_MOST_WRAPPERS = 5


def is_applications(work: Work, project: Project) -> bool:
    """Whether the application's own line hands it over, and not a test or a framework."""
    running = ((frame.f_code, frame.f_lasti) for frame in stacks.frames())
    in_executor = False
    for call in running if work.asked_at is None else work.asked_at:
        code, role = call[0], project.role(call[0])
        if role is Role.APPLICATION:
            return not (in_executor and _is_awaited(call))
        if role is Role.TEST or (role is Role.LIBRARY and not _passes_work_on(code)):
            return False
        in_executor |= code.co_name == "run_in_executor"
    return False


def _passes_work_on(code: CodeType) -> bool:
    return bool(_HANDS_OVER.fullmatch(code.co_name) and _RUNNER_FILE.search(code.co_filename))


@lru_cache(maxsize=256)
def _is_awaited(call: Call) -> bool:
    code, offset = call
    following = (each for each in dis.get_instructions(code) if each.offset > offset)
    return next(following).opname == "GET_AWAITABLE"


def name_of(work: Work) -> str:
    function: Any = work.function
    for _ in range(_MOST_WRAPPERS):
        function = getattr(function, "func", function)
    name = getattr(function, "__qualname__", None)
    return name.replace(".<locals>", "") if isinstance(name, str) else type(function).__name__


def has_finished(runner: Any) -> bool:
    if isinstance(runner, threading.Thread):
        return runner.ident is not None and not runner.is_alive()
    return runner is None or bool(runner.dead if hasattr(runner, "dead") else runner.done())


def is_deferred(stack: Stack) -> bool:
    """Whether `after_commit` is running this code, which has therefore had its wait."""
    return any(code.co_filename.startswith(_DEFERRAL) for code, _ in stack)


def waits_first(stack: Stack, handover: ObservedEnqueue, project: Project) -> bool:
    """Whether the work came here past an event, a lock or a queue, which the commit may precede.

    A lock and a bare future cannot be patched, so this reads the source. A sleep is no such wait.
    """
    own = (call for call in project.own_calls(stack) if call not in handover.stack)
    return any(
        call[0].co_firstlineno <= line <= stacks.line_of(call)
        for call in own
        for line in _waiting_lines(call[0].co_filename)
    )


@lru_cache(maxsize=64)
def _waiting_lines(filename: str) -> list[int]:
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse("".join(linecache.getlines(filename)))
    nodes = (node for node in ast.walk(tree) if isinstance(node, ast.expr | ast.stmt))
    return [node.lineno for node in nodes if _waits(node)]


def _waits(node: ast.AST) -> bool:
    match node:
        case ast.Call(func=ast.Attribute(attr=name), args=args, keywords=keywords):
            bare = not args and all(each.arg in ("block", "timeout") for each in keywords)
            return bool(_WAITS.fullmatch(name)) or (name in _WAITS_IF_BARE and bare)
        case ast.Call(func=ast.Name(id="iter"), args=[_, _]):
            return True
        case ast.Call(func=ast.Name(id=name)):
            return bool(_WAITS.fullmatch(name))
        case ast.Await(value=ast.Name() | ast.Attribute()):
            return True
        case ast.With(items=items) | ast.AsyncWith(items=items):
            return any(_A_LOCK.search(ast.unparse(item.context_expr)) for item in items)
        case ast.While():
            # A loop that polls, or that serves whatever comes next.
            return True
    return False
