"""The edits that make one call wait for a commit. Each is None where its shape does not fit."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from dataclasses import replace

from racekit.scan.fixing.layout import Bracketed, Item, shifted, split
from racekit.scan.fixing.names import FUNCTIONS, free_in, names_in, stored_in
from racekit.scan.fixing.routes import Layer
from racekit.scan.fixing.sites import (
    JUMPS,
    CallSite,
    Handling,
    callee_name,
    is_call_of,
    is_quiet,
    reads_attributes,
    root,
)
from racekit.scan.fixing.source import Source, Splice, last_line
from racekit.scan.fixing.writer import Edit, Writer

# A longer move is hard to check.
_MOST_LINES_PASSED = 40
_MOST_LINES_SHOWN = 15
_BLOCKS_THAT_COMMIT = ("atomic", "begin", "transaction")
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def defer(site: CallSite, layer: Layer, changing: Sequence[str] = ()) -> Edit:
    """Hand the call to a commit callback, with its arguments as they are now."""
    writer = Writer(site, layer, changing)
    call = writer.call()
    if callee_name(site.call) == "add_task" and site.call.args:
        # Starlette's background tasks may run before the commit, so they do not wait for it.
        call = replace(call, head=str(call.items[0].code), items=call.items[1:])
    return writer.replace(site.call, writer.deferred(call))


def mend_hook(hook: CallSite, layer: Layer, called: CallSite | None = None) -> Edit | None:
    """For an `on_commit` that waits for the wrong alias, or that was given a call's result."""
    parts = split(hook.source.text(hook.call))
    if not (layer.django and parts and hook.call.args):
        return None
    if any(re.match(r"\*", str(item.code)) for item in parts.items):
        return None
    keeps_its_alias = called and layer.alias == "default"
    match hook.call.args[0]:
        # It ran at once until now. Run later, it would see a loop's last values.
        case ast.Lambda(body=ast.Call() as body) as given if not names_in(given.args):
            called = CallSite(hook.source, body)
        case ast.Lambda() as given if hook.rebinds_later(free_in(given)):
            return None
    writer = Writer(called or hook, layer)
    if called:
        parts.items[0].code = writer.bound(writer.call())
    if not keeps_its_alias:
        named = [item for item in parts.items if re.match(r"using\s*=", str(item.code))]
        if hook.call.args[2:]:
            parts.items[2].code = f"robust={parts.items[2].code}"
        old = named or parts.items[1 : len(hook.call.args)][:1]
        parts.items[1:] = [*writer.using, *(item for item in parts.items[1:] if item not in old)]
    return writer.replace(hook.call, parts)


def bind_loop_variables(site: CallSite) -> Edit | None:
    """Give the callback that holds this call its loop's variables as defaults, which bind now."""
    source, callback = site.source, site.function
    if not isinstance(callback, (*FUNCTIONS, ast.Lambda)):
        return None
    stores: list[ast.Name] = []
    targets: set[str] = set()
    for node in source.ancestors(callback):
        if isinstance(node, FUNCTIONS):
            break
        if isinstance(node, _COMPREHENSIONS):
            targets.update(*(stored_in(each.target) for each in node.generators))
        elif isinstance(node, ast.For | ast.AsyncFor | ast.While):
            names = (name for name in ast.walk(node) if isinstance(name, ast.Name))
            stores += [name for name in names if type(name.ctx) is ast.Store]
    shared = free_in(callback) & (targets | {name.id for name in stores})
    # One that is set further down does not yet have this turn's value.
    late = any(name.id in shared and name.lineno > callback.lineno for name in stores)
    given = callback.args
    if late or not shared or given.vararg or given.kwarg or given.kwonlyargs or given.posonlyargs:
        return None
    defaults = ", ".join(f"{name}={name}" for name in sorted(shared))
    parameters: list[ast.arg | ast.expr] = [*given.args, *given.defaults]
    if parameters:
        at, text = max(map(source.end, parameters)), f", {defaults}"
    elif isinstance(callback, ast.Lambda):
        at, text = source.start(callback) + len("lambda"), f" {defaults}"
    else:
        at, text = source.whole.index("(", source.start(callback)) + 1, defaults
    splice = Splice(at, at, text)
    if isinstance(callback, ast.Lambda):
        code = source.text(callback, [splice])
        return Writer(site, Layer()).replace(callback, code)
    end_line = max(map(last_line, parameters), default=callback.lineno)
    return Edit(source, callback.lineno, end_line, (splice,))


def defer_with_chosen_id(site: CallSite, layer: Layer) -> Edit | None:
    """Celery takes an id from its caller, so code that needs only the id can have it now."""
    match site.parent, site.call.func:
        case ast.Assign(targets=[ast.Name(id=name)]), ast.Attribute(value=task, attr=method):
            reads = {getattr(use, "attr", None) for use in site.uses_of(name)}
        case _:
            return None
    keywords = {keyword.arg for keyword in site.call.keywords}
    plain = isinstance(site.scope.node, FUNCTIONS) and root(task)
    if not (plain and reads <= {"id", "task_id"}) or keywords & {None, "task_id"}:
        return None
    if site.source.may_hide(name, site.function):
        return None
    # A variable may hold a signature or a canvas, whose ids are set in another way.
    if root(task) in site.scope.bindings or name in names_in(site.call):
        return None
    writer = Writer(site, layer)
    items = writer.call().items
    if method == "delay":
        positional, named = items[: len(site.call.args)], items[len(site.call.args) :]
        items = [Item(Bracketed("args=", positional, "[]"))]
        items += [Item(Bracketed("kwargs=dict", named))] * bool(named)
    elif method != "apply_async":
        return None
    job, margin = site.source.text(task), site.source.margin(site.statement)
    result = f"{job}.AsyncResult(str({writer.name('uuid', 'uuid4')}()))"
    send = writer.deferred(Bracketed(f"{job}.apply_async", [*items, Item(f"task_id={name}.id")]))
    lines = [writer.statement(result, margin, f"{name} = "), writer.statement(send, margin)]
    return writer.replace_statement(site.statement, lines)


def defer_with_handler(site: CallSite, handling: Handling, layer: Layer) -> Edit | None:
    """Put a handler that only logs into the callback, together with the call."""
    inside = list(ast.walk(handling))
    stays = any(isinstance(node, (*JUMPS, ast.Assign, ast.AugAssign)) for node in inside)
    if stays or "super" in names_in(handling) or not _wraps_only(handling, site, layer):
        return None
    writer, source = Writer(site, layer), site.source
    if (hoisted := writer.hoisted()) is None:
        return None
    values, splices = hoisted
    margin, step = source.margin(handling), writer.style.step
    body = source.between(source.start(handling), source.end(handling), splices)
    caught = {node.name for node in inside if isinstance(node, ast.ExceptHandler)}
    # Defaults bind now. A closure would see a loop's last value.
    variables = names_in(handling) & set(site.scope.bindings) - caught
    parameters = [Item(f"{n}={n}") for n in sorted(variables) if re.search(rf"\b{n}\b", body)]
    parameters += [Item(f"{name}={value}") for name, value in values.items()]
    name = writer.fresh("send")
    lines = [
        writer.statement(Bracketed(name, parameters), margin, f"{'async ' * site.awaited}def ")
        + ":",
        margin + step + shifted(body, margin, margin + step),
        writer.statement(writer.deferred(Bracketed(name, [])), margin, "await " * site.awaited),
    ]
    return writer.replace_statement(handling, lines)


def commit_then_send(site: CallSite, commit_line: int, layer: Layer) -> Edit | None:
    """Move the call below the commit that follows it. It never adds a commit."""
    source, handlers = site.source, site.handlers(commit_line)
    moved = handlers[0] if handlers else site.statement
    if not isinstance(site.parent, ast.Expr) or callee_name(site.call) == "add_task":
        return None
    if len(handlers) > 1 or (handlers and not _wraps_only(handlers[0], site, layer)):
        return None
    block, later = source.parents[moved], source.following(moved)
    commits = [
        each for each in later if each.lineno == commit_line and is_call_of(each, ["commit"])
    ]
    last: ast.stmt
    if commits:
        last = level = commits[0]
        later = later[: later.index(last) + 1]
    elif isinstance(block, ast.With | ast.AsyncWith) and _commits(block, commit_line, layer):
        last, level = block.body[-1], block
    else:
        return None
    if not (_can_pass(moved, later) and all(map(source.has_own_lines, (moved, last)))):
        return None
    writer = Writer(site, layer)
    # A call among the arguments may itself need the transaction.
    stable = not (later or layer.expires) and is_quiet([site.call], but=site.call)
    if (hoisted := ({}, []) if stable else writer.hoisted()) is None:
        return None
    values, splices = hoisted
    call = ast.parse(f"({source.text(site.call, splices)})")
    if any(stored_in(item) & names_in(call) for item in getattr(level, "items", ())):
        return None
    if not values and getattr(block, "body", None) == [moved]:
        return None
    inner, outer = source.margin(moved), source.margin(level)
    first, end = _first_comment_line(source, moved), source.line_end(last_line(moved))
    text = source.between(source.offset(first) + len(inner), end, splices)
    kept = "".join(f"\n{writer.statement(code, inner, f'{n} = ')}" for n, code in values.items())
    gap_follows = not later or not source.lines[last_line(moved)].strip()
    if gap_follows and not kept and not source.lines[first - 2].strip():
        first -= 1
    leave = Splice(source.line_end(first - 1), end, kept)
    below = source.line_end(last_line(last))
    arrive = Splice(below, below, f"\n{outer}{shifted(text, inner, outer)}")
    # With the block's first line in it, the edit shows that the call has left the block.
    if level is not last and last_line(last) - level.lineno <= _MOST_LINES_SHOWN:
        first = level.lineno
    return writer.edit(first, last_line(last), leave, arrive)


def _can_pass(moved: ast.stmt, later: Sequence[ast.stmt]) -> bool:
    if not later:
        return True
    passed = [node for statement in later for node in ast.walk(statement)]
    return not (
        last_line(later[-1]) - last_line(moved) > _MOST_LINES_PASSED
        or any(isinstance(node, JUMPS) for node in (*passed, *ast.walk(moved)))
        or any("rollback" in callee_name(node).lower() for node in passed)
        or any(names_in(moved) & stored_in(each) for each in later)
        or any(stored_in(moved) & names_in(each) for each in later)
    )


def _first_comment_line(source: Source, statement: ast.stmt) -> int:
    """The comments just above a statement are about it, and move with it."""
    line, comment = statement.lineno, f"{source.margin(statement)}#"
    while source.lines[line - 2].startswith(comment) and not re.search(
        "'''|\"\"\"", source.lines[line - 2]
    ):
        line -= 1
    return line


def _wraps_only(handling: Handling, site: CallSite, layer: Layer) -> bool:
    """Whether it is there for this call alone, and does nothing that needs the transaction."""
    if handling.body != [site.statement] or not isinstance(site.parent, ast.Expr):
        return False
    if isinstance(handling, ast.With | ast.AsyncWith):
        return len(handling.items) == 1
    rest = [*handling.handlers, *handling.orelse, *handling.finalbody]
    return is_quiet(rest) and not (layer.expires and reads_attributes(rest, site))


def _commits(block: ast.With | ast.AsyncWith, commit_line: int, layer: Layer) -> bool:
    """`with connection:` commits, but `with session:` only closes."""
    *others, last = [callee_name(item.context_expr) for item in block.items]
    plain = last in _BLOCKS_THAT_COMMIT or not (last or others or layer.expires or layer.django)
    return plain and block.lineno <= commit_line < block.body[0].lineno
