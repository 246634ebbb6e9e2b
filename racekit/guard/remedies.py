"""The fix for one stack, written around the user's own enqueue call."""

from __future__ import annotations

import ast
import inspect

from racekit.probes.stacks import Call
from racekit.rule.judging import UnsafeEnqueue
from racekit.rule.project import source_of

_TWO_STEPS = (
    "A crash or a broker outage right after the commit still loses the job. Where that must not "
    "happen, keep the job in a table that commits with the write."
)
_SHARE_THE_CONNECTION = {
    "Procrastinate": "task.configure(connection=connection).defer(...)",
    "PgQueuer": "Queries(AsyncpgDriver(connection)).enqueue(...)",
}


def remedy(breach: UnsafeEnqueue, call: Call) -> tuple[str, str]:
    """Code to paste, and what it leaves open."""
    link, publication = breach.link, breach.sighting.publication
    function, arguments, awaited = _parts(call)
    if function.endswith(".add_task") and arguments:
        # Starlette's background tasks run before the commit, so they are no way to wait for it.
        function, *arguments = arguments
    if link.library != "Django" and (code := _SHARE_THE_CONNECTION.get(publication.library)):
        advice = "# Store the job through the connection that holds the writes:"
        return f"{advice}\n{code}", "The job may still run twice, so keep it idempotent."
    if link.library == "Django":
        using = "" if link.alias == "default" else f', using="{link.alias}"'
        callback = f"partial({', '.join([function, *arguments])})" if arguments else function
        if function.endswith("on_commit") and arguments:
            callback = arguments[0]
        imports = "from functools import partial\n" if callback.startswith("partial(") else ""
        imports += "from django.db import transaction\n"
        if awaited:
            return "# Enqueue after the atomic block has ended.", _TWO_STEPS
        return f"{imports}transaction.on_commit({callback}{using})", _TWO_STEPS
    deferred = ", ".join([function, *arguments])
    defer = "await racekit.aafter_commit" if awaited else "racekit.after_commit"
    lines = [f"{defer}({deferred})", "# and once, at start-up: racekit.install()"]
    chains = breach.sighting.chains
    if any(chain[0].transaction.link.joined for chain in chains) or (
        breach.level and breach.level.parent
    ):
        lines.append("# and in the tests' wrapper: racekit.ignore_transaction(connection)")
    return "\n".join(lines), _TWO_STEPS


def _parts(call: Call) -> tuple[str, list[str], bool]:
    try:
        node = ast.parse(f"async def _():\n (\n{source_of(call)}\n)").body[0].body[0].value  # type: ignore[attr-defined]
    except SyntaxError:
        node = None
    awaited = isinstance(node, ast.Await) and bool(call[0].co_flags & inspect.CO_COROUTINE)
    node = node.value if isinstance(node, ast.Await) else node
    if not isinstance(node, ast.Call):
        return "enqueue", ["..."], awaited
    return ast.unparse(node.func), [ast.unparse(a) for a in (*node.args, *node.keywords)], awaited
