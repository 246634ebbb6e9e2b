"""The edits that make one call wait for a commit. Each is None where its shape does not fit."""

from __future__ import annotations

import ast
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from racekit.guard.sources.modules import Imported
from racekit.guard.sources.sites import (
    JUMPS,
    CallSite,
    Handling,
    Source,
    callee_name,
    is_quiet,
    root,
)

_MUTATORS = ("append", "extend", "insert", "add", "update", "pop", "remove", "discard", "clear")
# A longer edit is harder to check than a commit callback.
_MOST_LINES_KEPT = 15
_BLOCKS_THAT_COMMIT = ("atomic", "begin", "transaction")


@dataclass(frozen=True)
class Edit:
    """Whole lines to replace, and the imports that the file lacks for their replacement."""

    file: Path
    line: int
    end_line: int
    text: str
    imports: tuple[str, ...] = ()


@dataclass(frozen=True)
class Layer:
    """What holds the transaction."""

    django: bool = False
    alias: str | None = None
    expires: bool = False
    """Its commit expires loaded objects, whose attributes may then be unreadable."""


def defer(site: CallSite, layer: Layer) -> Edit:
    """Hand the call to a commit callback, with its arguments as they are now."""
    writer = _Writer(site, layer)
    function, arguments = writer.source.text(site.call.func), writer.arguments()
    if callee_name(site.call) == "add_task" and arguments:
        # Starlette's background tasks may run before the commit, so they do not wait for it.
        function, *arguments = arguments
    return writer.replace(site.expression, writer.deferred(function, arguments, site.awaited))


def mend_hook(hook: CallSite, layer: Layer, called: CallSite | None = None) -> Edit | None:
    """For an `on_commit` that waits for the wrong alias, or that was given a call's result."""
    if not (layer.django and hook.call.args):
        return None
    match hook.call.args[0]:
        # It ran at once until now. Run later, it would see a loop's last values.
        case ast.Lambda(body=ast.Call() as body) as given if not _names(given.args):
            called = CallSite(hook.source, body)
    writer = _Writer(called or hook, layer)
    text = writer.source.text
    callback = text(hook.call.args[0])
    if called:
        callback = writer.bound(text(called.call.func), writer.arguments())
    options = [text(keyword) for keyword in hook.call.keywords if keyword.arg != "using"]
    code = _call(text(hook.call.func), [callback, *writer.using, *options])
    return writer.replace(hook.call, code)


def defer_with_chosen_id(site: CallSite, layer: Layer) -> Edit | None:
    """Celery takes an id from its caller, so code that needs only the id can have it now."""
    match site.parent, site.call.func:
        case ast.Assign(targets=[ast.Name(id=name)]), ast.Attribute(value=task, attr=method):
            reads = {getattr(use, "attr", None) for use in site.uses_of(name)}
        case _:
            return None
    keywords = {keyword.arg for keyword in site.call.keywords}
    plain = isinstance(site.scope.node, ast.FunctionDef | ast.AsyncFunctionDef) and root(task)
    if not (plain and reads <= {"id", "task_id"}) or keywords & {None, "task_id"}:
        return None
    # A variable may hold a signature or a canvas, whose ids are set in another way.
    if root(task) in site.scope.bindings or name in _names(site.call):
        return None
    writer = _Writer(site, layer)
    arguments = writer.arguments()
    if method == "delay":
        given = len(site.call.args)
        positional, named = ", ".join(arguments[:given]), arguments[given:]
        arguments = [f"args=[{positional}]"] + [f"kwargs={_call('dict', named)}"] * bool(named)
    elif method != "apply_async":
        return None
    job = writer.source.text(task)
    lines = [
        f"{name} = {job}.AsyncResult(str({writer.name('uuid', 'uuid4')}()))",
        writer.deferred(f"{job}.apply_async", [*arguments, f"task_id={name}.id"]),
    ]
    return writer.lines(site.statement, site.statement, "\n".join(lines))


def defer_with_handler(site: CallSite, handling: Handling, layer: Layer) -> Edit | None:
    """Put a handler that only logs into the callback, together with the call."""
    inside = list(ast.walk(handling))
    stays = any(isinstance(node, (*JUMPS, ast.Assign, ast.AugAssign)) for node in inside)
    if stays or "super" in _names(handling) or not _wraps_only(handling, site, layer):
        return None
    writer = _Writer(site, layer)
    if (hoisted := writer.hoisted()) is None:
        return None
    values, call = hoisted
    body = writer.rewritten(handling, site.call, call)
    caught = {node.name for node in inside if isinstance(node, ast.ExceptHandler)}
    # Defaults bind now. A closure would see a loop's last value.
    variables = _names(handling) & set(site.scope.bindings) - caught
    parameters = [f"{n}={n}" for n in sorted(variables) if re.search(rf"\b{n}\b", body)]
    parameters += [f"{name}={value}" for name, value in values.items()]
    name = writer.fresh("send")
    header = f"{'async ' * site.awaited}def {_call(name, parameters)}:"
    lines = [header, textwrap.indent(body, writer.step), writer.deferred(name, [], site.awaited)]
    return writer.lines(handling, handling, "\n".join(lines))


def commit_then_send(site: CallSite, commit_line: int, layer: Layer) -> Edit | None:
    """Move the call below the commit that follows it. It never adds a commit."""
    source, handlers = site.source, site.handlers(commit_line)
    moved = handlers[0] if handlers else site.statement
    if not isinstance(site.parent, ast.Expr) or callee_name(site.call) == "add_task":
        return None
    if len(handlers) > 1 or (handlers and not _wraps_only(handlers[0], site, layer)):
        return None
    block, later = source.parents[moved], source.following(moved)
    commits = [each for each in later if each.lineno == commit_line and _is_commit(each)]
    last: ast.stmt
    if commits:
        last = level = commits[0]
        later = later[: later.index(last) + 1]
    elif isinstance(block, ast.With | ast.AsyncWith) and _commits(block, commit_line, layer):
        last, level = block.body[-1], block
    else:
        return None
    passed = [node for statement in later for node in ast.walk(statement)]
    jumps = any(isinstance(node, JUMPS) for node in (*passed, *(ast.walk(moved) if later else ())))
    if jumps or (later and _names(moved) & {name for s in later for name in _stored(s)}):
        return None
    if any("rollback" in callee_name(node).lower() for node in passed):
        return None
    if any(_stored(moved) & _names(statement) for statement in later):
        return None
    writer = _Writer(site, layer)
    # A call among the arguments may itself need the transaction.
    stable = not (later or layer.expires) and is_quiet([site.call], but=site.call)
    hoisted = ({}, source.text(site.call)) if stable else writer.hoisted()
    if hoisted is None or not all(_has_own_lines(source, each) for each in (moved, last)):
        return None
    values, call = hoisted
    ends_with_the_block = (_stored(item) for item in getattr(level, "items", ()))
    if any(names & _names(ast.parse(call)) for names in ends_with_the_block):
        return None
    inner, outer = _indent(source, moved), _indent(source, level)
    kept = [f"{inner}{name} = {value}\n" for name, value in values.items()]
    kept += source.lines[moved.end_lineno : last.end_lineno]
    if len(kept) > _MOST_LINES_KEPT:
        return None
    if not kept and getattr(block, "body", None) == [moved]:
        return None
    # With the block's first line in it, the edit shows that the call has left the block.
    first = moved.lineno
    if level is not last and first - level.lineno + len(kept) <= _MOST_LINES_KEPT:
        first = level.lineno
    head = "".join([*source.lines[first - 1 : moved.lineno - 1], *kept]).strip("\n")
    tail = textwrap.indent(writer.rewritten(moved, site.call, call), outer)
    return writer.edit(first, last.end_lineno, f"{head}\n{tail}" if head else tail)


def reads_attributes(nodes: Sequence[ast.AST], site: CallSite) -> set[str]:
    """The function's variables of which these nodes read an attribute."""
    parents = site.source.parents
    found = (inner for node in nodes for inner in ast.walk(node))
    reads = (n for n in found if isinstance(n, ast.Attribute))
    owners = {root(n) for n in reads if getattr(parents[n], "func", None) is not n}
    return owners & set(site.scope.bindings)


class _Writer:
    """Writes code for one site, in names that mean the right thing there."""

    def __init__(self, site: CallSite, layer: Layer) -> None:
        self.site, self.source, self._layer = site, site.source, layer
        self._imports: list[str] = []
        self._taken = _names(site.function) | set(self.source.scope.bindings)
        self.using = [] if layer.alias in (None, "default") else [f'using="{layer.alias}"']
        self.step = "\t" if "\t" in _indent(self.source, site.statement) else "    "

    def name(self, module: str, name: str | None = None) -> str:
        """How to spell an import here. The usual name may be taken, as `partial` often is."""
        wanted, usual = Imported(module, 0, name, top_only=name is None), name or module
        bound = [s.bindings[usual] for s in self.site.scope.visible() if usual in s.bindings]
        if bound == [[wanted]] and usual in self.source.scope.bindings:
            return usual
        statement = f"from {module} import {name}" if name else f"import {module}"
        spelling = usual
        if any(binding != wanted for bindings in bound for binding in bindings):
            spelling = f"{module.rpartition('.')[2]}_{usual}"
            statement += f" as {spelling}"
        if statement not in self._imports:
            self._imports.append(statement)
        return spelling

    def fresh(self, stem: str) -> str:
        names = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
        self._taken.add(name := next(name for name in names if name not in self._taken))
        return name

    def arguments(self) -> list[str]:
        return [prefix + self._snapshot(value) for prefix, value in self._arguments()]

    def hoisted(self) -> tuple[dict[str, str], str] | None:
        """Variables for the arguments' present values, and the call in terms of them."""
        callee = self.site.call.func
        computed = any(isinstance(node, ast.Call) for node in ast.walk(callee))
        if computed and _names(callee) & set(self.site.scope.bindings):
            return None
        values, arguments = {}, []
        for prefix, value in self._arguments():
            text = self._snapshot(value)
            if not (isinstance(value, ast.Constant) or text.isidentifier()):
                is_path = re.fullmatch(r"\w+(\.\w+)+", text)
                stem = text.replace(".", "_") if is_path else prefix.strip("*=") or "argument"
                values[name := self.fresh(stem)] = text
                text = name
            arguments.append(prefix + text)
        return values, _call(self.source.text(callee), arguments)

    def _arguments(self) -> Iterator[tuple[str, ast.expr]]:
        for node in self.site.call.args:
            yield ("*", node.value) if isinstance(node, ast.Starred) else ("", node)
        for keyword in self.site.call.keywords:
            yield f"{keyword.arg}=" if keyword.arg else "**", keyword.value

    def _snapshot(self, value: ast.expr) -> str:
        """An enqueue serialises at once, so a list that changes afterwards needs a copy."""
        site, text = self.site, self.source.text(value)
        held = [value, *getattr(value, "elts", ()), *getattr(value, "values", ())]
        changes = any(
            site.later_calls(ast.unparse(each), _MUTATORS)
            or (isinstance(each, ast.Name) and site.changes_later(each.id, ast.Subscript))
            for each in held
            if isinstance(each, ast.Name | ast.Attribute)
        )
        return f"{self.name('copy', 'deepcopy')}({text})" if changes else text

    def bound(self, function: str, arguments: Sequence[str]) -> str:
        if not arguments:
            return function
        return _call(self.name("functools", "partial"), [function, *arguments])

    def deferred(self, function: str, arguments: Sequence[str], awaited: bool = False) -> str:
        if self._layer.django:
            callback = self.bound(function, arguments)
            hook = f"{self.name('django.db', 'transaction')}.on_commit"
            return _call(hook, [callback, *self.using])
        # after_commit has a `using` of its own.
        if any(argument.startswith(("using=", "**")) for argument in arguments):
            function, arguments = self.bound(function, arguments), []
        hook = "await {}.aafter_commit" if awaited else "{}.after_commit"
        return _call(hook.format(self.name("racekit")), [function, *arguments])

    def rewritten(self, statement: ast.stmt, node: ast.expr, code: str) -> str:
        """The statement without its indentation, and with `code` in place of `node`."""
        lines = self.source.lines
        before = "".join(lines[statement.lineno - 1 : node.lineno - 1])
        after = "".join(lines[node.end_lineno : statement.end_lineno])
        margin = _indent(self.source, statement)
        whole = (before + self._spliced(node, code) + after).splitlines()
        return "\n".join(line.removeprefix(margin) for line in whole)

    def _spliced(self, node: ast.expr, code: str) -> str:
        lines = self.source.lines
        first, last = lines[node.lineno - 1], lines[(node.end_lineno or node.lineno) - 1]
        start, end = first.encode()[: node.col_offset], last.encode()[node.end_col_offset :]
        return start.decode() + code + end.decode()

    def replace(self, node: ast.expr, code: str) -> Edit:
        return self.edit(node.lineno, node.end_lineno, self._spliced(node, code))

    def lines(self, first: ast.stmt, last: ast.stmt, code: str) -> Edit | None:
        if not (_has_own_lines(self.source, first) and _has_own_lines(self.source, last)):
            return None
        text = textwrap.indent(code, _indent(self.source, first))
        return self.edit(first.lineno, last.end_lineno, text)

    def edit(self, line: int, end_line: int | None, text: str) -> Edit:
        imports = tuple(self._imports)
        return Edit(self.source.file, line, end_line or line, text.rstrip("\n"), imports)


def _call(function: str, arguments: Sequence[str]) -> str:
    return f"{function}({', '.join(arguments)})"


def _names(node: ast.AST) -> set[str]:
    found = (inner for inner in ast.walk(node) if isinstance(inner, ast.Name | ast.arg))
    return {name.id if isinstance(name, ast.Name) else name.arg for name in found}


def _stored(node: ast.AST) -> set[str]:
    names = (inner for inner in ast.walk(node) if isinstance(inner, ast.Name))
    return {name.id for name in names if type(name.ctx) is not ast.Load}


def _indent(source: Source, statement: ast.stmt) -> str:
    line = source.lines[statement.lineno - 1]
    return line[: len(line) - len(line.lstrip())]


def _has_own_lines(source: Source, statement: ast.stmt) -> bool:
    last = source.lines[(statement.end_lineno or statement.lineno) - 1]
    rest = last.encode()[statement.end_col_offset :].strip()
    return statement.col_offset == len(_indent(source, statement)) and rest[:1] in (b"", b"#")


def _wraps_only(handling: Handling, site: CallSite, layer: Layer) -> bool:
    """Whether it is there for this call alone, and does nothing that needs the transaction."""
    if handling.body != [site.statement] or not isinstance(site.parent, ast.Expr):
        return False
    if isinstance(handling, ast.With | ast.AsyncWith):
        return len(handling.items) == 1
    rest = [*handling.handlers, *handling.orelse, *handling.finalbody]
    return is_quiet(rest) and not (layer.expires and reads_attributes(rest, site))


def _is_commit(statement: ast.stmt) -> bool:
    value = statement.value if isinstance(statement, ast.Expr) else None
    return callee_name(value.value if isinstance(value, ast.Await) else value) == "commit"


def _commits(block: ast.With | ast.AsyncWith, commit_line: int, layer: Layer) -> bool:
    """`with connection:` commits, but `with session:` only closes."""
    *others, last = [callee_name(item.context_expr) for item in block.items]
    plain = last in _BLOCKS_THAT_COMMIT or not (last or others or layer.expires or layer.django)
    return plain and block.lineno <= commit_line < block.body[0].lineno
