"""The fix for one stack, written around the user's own enqueue call."""

from __future__ import annotations

import ast
import inspect

from racekit.libraries import library_named
from racekit.probes.stacks import Call
from racekit.rule.judging import UnsafeEnqueue
from racekit.rule.project import source_of
from racekit.wording import AFTER_COMMIT_LEAVES_OPEN, after_commit_call, on_commit_call


def remedy(unsafe: UnsafeEnqueue, call: Call) -> tuple[str, str]:
    """Code to paste, and what it leaves open."""
    link, publication = unsafe.link, unsafe.enqueue.publication
    function, arguments, awaited = _parts(call)
    if function.endswith(".add_task") and arguments:
        # Starlette's background tasks run before the commit, so they are no way to wait for it.
        function, *arguments = arguments
    if link.library != "Django" and (code := library_named(publication.library).fix):
        advice = "# Store the job through the connection that holds the writes:"
        return f"{advice}\n{code}", "The job may still run twice, so keep it idempotent."
    if link.library == "Django":
        if awaited:
            return "# Enqueue after the atomic block has ended.", AFTER_COMMIT_LEAVES_OPEN
        if function.endswith("on_commit") and arguments:
            function, arguments = arguments[0], []
        lines = [
            "from django.db import transaction",
            on_commit_call(function, arguments, link.alias),
        ]
        if arguments or function.startswith("partial("):
            lines.insert(0, "from functools import partial")
        return "\n".join(lines), AFTER_COMMIT_LEAVES_OPEN
    lines = [after_commit_call(function, arguments, awaited=awaited)]
    lines.append("# and once, at start-up: racekit.install()")
    chains = unsafe.enqueue.chains
    if any(chain[0].transaction.link.joined for chain in chains) or (
        unsafe.level and unsafe.level.parent
    ):
        lines.append("# and in the tests' wrapper: racekit.ignore_transaction(connection)")
    return "\n".join(lines), AFTER_COMMIT_LEAVES_OPEN


def _parts(call: Call) -> tuple[str, list[str], bool]:
    """The source of the call's function and of its arguments, and whether it is awaited."""
    try:
        node = ast.parse(f"async def _():\n (\n{source_of(call)}\n)").body[0].body[0].value  # type: ignore[attr-defined]
    except SyntaxError:
        node = None
    awaited = isinstance(node, ast.Await) and bool(call[0].co_flags & inspect.CO_COROUTINE)
    node = node.value if isinstance(node, ast.Await) else node
    if not isinstance(node, ast.Call):
        return "enqueue", ["..."], awaited
    return ast.unparse(node.func), [ast.unparse(a) for a in (*node.args, *node.keywords)], awaited
