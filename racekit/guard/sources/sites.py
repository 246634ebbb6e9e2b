"""A call in a file, and what the code around it expects of it."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from racekit.guard.sources.modules import FUNCTIONS, Scope

# A handler for one of these is there for the database or the input, and not for a broker.
_NOT_A_BROKERS = re.compile(
    r".*(DoesNotExist|NotFound|NoResultFound|MultipleObjectsReturned|Http404|PermissionDenied"
    r"|(Integrity|Validation|Key|Index|Lookup|Attribute|Protected)Error|StopIteration)"
)
_LOGGING = re.compile(r"print|(.*\.)?_*(log|logger|logging|sentry_sdk)\.\w+|capture_\w+", re.I)
_PURE = frozenset({"str", "int", "len", "repr", "list", "dict", "tuple", "sorted"})
JUMPS = (ast.Return, ast.Break, ast.Continue, ast.Yield, ast.YieldFrom)
_BLOCKS = (ast.With, ast.AsyncWith)
_SCOPES = (*FUNCTIONS, ast.Lambda)

Handling = ast.Try | ast.TryStar | ast.With | ast.AsyncWith


class Source:
    """A parsed file in which each node knows its parent."""

    def __init__(self, file: Path, lines: Sequence[str], tree: ast.Module) -> None:
        self.file, self.lines, self.scope = file, lines, Scope(tree, file)
        self.parents = {
            child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)
        }

    @classmethod
    def parse(cls, file: Path, lines: Sequence[str]) -> Source | None:
        unreadable = suppress(SyntaxError, ValueError, RecursionError, MemoryError)
        with warnings.catch_warnings(action="ignore"), unreadable:
            return cls(file, lines, ast.parse("".join(lines)))
        return None

    @cached_property
    def _calls(self) -> dict[tuple[int | None, int | None], ast.Call]:
        calls = (node for node in self.parents if isinstance(node, ast.Call))
        return {(call.end_lineno, call.end_col_offset): call for call in calls}

    def call_ending_at(self, line: int | None, column: int | None) -> CallSite | None:
        """Bytecode and the tree agree on where a call ends, but not on where it starts."""
        call = self._calls.get((line, column))
        return CallSite(self, call) if call else None

    def text(self, node: ast.expr | ast.keyword) -> str:
        """As it was written, if that fits in a list of arguments on one line."""
        if node.lineno != node.end_lineno or isinstance(node, ast.NamedExpr | ast.Yield):
            return ast.unparse(node)
        return self.lines[node.lineno - 1].encode()[node.col_offset : node.end_col_offset].decode()

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while parent := self.parents.get(node):
            yield (node := parent)

    def following(self, statement: ast.stmt) -> list[ast.stmt]:
        """The later statements of the same block."""
        for _, block in ast.iter_fields(self.parents[statement]):
            if isinstance(block, list) and statement in block:
                return block[block.index(statement) + 1 :]
        return []


@dataclass(frozen=True)
class CallSite:
    source: Source
    call: ast.Call

    @property
    def expression(self) -> ast.expr:
        """The call, with its `await` if it has one."""
        parent = self.source.parents[self.call]
        return parent if isinstance(parent, ast.Await) else self.call

    @property
    def awaited(self) -> bool:
        return self.expression is not self.call

    @property
    def parent(self) -> ast.AST:
        return self.source.parents[self.expression]

    @cached_property
    def around(self) -> list[ast.AST]:
        """From the call's parent out to its function, or else its module."""
        nodes = []
        for node in self.source.ancestors(self.call):
            nodes.append(node)
            if isinstance(node, _SCOPES):
                break
        return nodes

    @property
    def function(self) -> ast.AST:
        return self.around[-1]

    @property
    def statement(self) -> ast.stmt:
        return next(n for n in self.source.ancestors(self.call) if isinstance(n, ast.stmt))

    @cached_property
    def scope(self) -> Scope:
        scope = self.source.scope
        for node in reversed(list(self.source.ancestors(self.call))):
            if isinstance(node, (*_SCOPES, ast.ClassDef)):
                scope = scope.child(node)
        return scope

    @property
    def returns_result(self) -> bool:
        return isinstance(self.parent, ast.Return | ast.Lambda)

    @property
    def discards_result(self) -> bool:
        node: ast.AST = self.expression
        for parent in self.source.ancestors(node):
            match parent:
                case ast.Expr():
                    return True
                case ast.Assign(targets=[ast.Name(id=name)]):
                    return isinstance(self.function, FUNCTIONS) and not self.uses_of(name)
                case ast.ListComp(elt=last) | ast.BoolOp(values=[*_, last]) if last is node:
                    node = parent
                case ast.IfExp(test=test) if test is not node:
                    node = parent
                case _:
                    break
        return False

    def uses_of(self, name: str) -> list[ast.AST]:
        """The parent of each read of a variable in the function, and whatever shares it."""
        return [
            self.source.parents[node]
            for node in ast.walk(self.function)
            if (isinstance(node, ast.Name) and node.id == name and type(node.ctx) is ast.Load)
            or (isinstance(node, ast.Global | ast.Nonlocal) and name in node.names)
        ]

    def handlers(self, commit_line: int | None = None) -> list[Handling]:
        """What may catch the call's error, innermost first, and would miss one at the commit."""
        found: list[Handling] = []
        inner: ast.AST = self.call
        for node in self.around:
            if isinstance(node, ast.Try | ast.TryStar) and inner in node.body:
                alone = node.body == [self.statement]
                catches = any(alone or _may_be_a_brokers(each.type) for each in node.handlers)
                if catches and not spans(node.body, commit_line):
                    found.append(node)
            elif isinstance(node, _BLOCKS) and not spans([node], commit_line):
                managers = (item.context_expr for item in node.items)
                if any(callee_name(manager) == "suppress" for manager in managers):
                    found.append(node)
            inner = node
        return found

    @property
    def precedes_a_raise(self) -> bool:
        """Then the transaction is about to roll back, and the job is there to tell of it."""
        for node in self.around[:-1]:
            if opens_a_transaction(node) or isinstance(node, ast.Return):
                break
            for later in self.source.following(node) if isinstance(node, ast.stmt) else ():
                if isinstance(later, ast.Raise):
                    return True
                if any(isinstance(n, JUMPS) or callee_name(n) == "commit" for n in ast.walk(later)):
                    return False
        return False

    @property
    def is_allowed(self) -> bool:
        blocks = (node for node in self.around if isinstance(node, _BLOCKS))
        marks = [item.context_expr for block in blocks for item in block.items]
        marks += getattr(self.function, "decorator_list", [])
        return any(callee_name(mark) == "allow" for mark in marks)

    @cached_property
    def later_nodes(self) -> list[ast.AST]:
        """What may run after the call in its function: later lines, and a loop's next turn."""
        loops = [n for n in self.around if isinstance(n, ast.For | ast.AsyncFor | ast.While)]
        first = loops[-1].lineno if loops else self.call.lineno
        own = set(ast.walk(self.call))
        nodes = (node for node in ast.walk(self.function) if node not in own)
        return [node for node in nodes if getattr(node, "lineno", 0) >= first]

    def later_calls(self, receiver: str, methods: Iterable[str]) -> list[ast.Call]:
        names = {f"{receiver}.{method}" for method in methods}
        calls = (node for node in self.later_nodes if isinstance(node, ast.Call))
        return [call for call in calls if ast.unparse(call.func) in names]

    def changes_later(self, name: str, part: type[ast.Attribute | ast.Subscript]) -> bool:
        """Whether an attribute, or an item, of the variable is assigned or deleted."""
        return any(
            isinstance(node, part) and type(node.ctx) is not ast.Load and root(node) == name
            for node in self.later_nodes
        )

    @property
    def is_all_its_function_does(self) -> bool:
        """Then putting off a call of the function puts off nothing but this."""
        if getattr(self.function, "decorator_list", None):
            return False
        body = getattr(self.function, "body", [])
        return is_quiet(body if isinstance(body, list) else [body], but=self.call)


def is_quiet(statements: Iterable[ast.AST], but: ast.Call | None = None) -> bool:
    """Whether they at most log and compute, so that it matters little when they run."""
    for node in (inner for statement in statements for inner in ast.walk(statement)):
        if isinstance(node, ast.Call) and node is not but:
            name = ast.unparse(node.func)
            if not (name in _PURE or _LOGGING.fullmatch(name)):
                return False
        elif isinstance(node, ast.Attribute | ast.Subscript):
            if type(node.ctx) is not ast.Load:
                return False
        elif isinstance(node, ast.Raise | ast.Assert | ast.Yield | ast.Global | ast.Nonlocal):
            return False
    return True


def opens_a_transaction(node: ast.AST) -> bool:
    """Whether it is a block, or a decorated function, that plainly does."""
    managers = [item.context_expr for item in getattr(node, "items", ())]
    names = (ast.unparse(each) for each in (*managers, *getattr(node, "decorator_list", ())))
    return any(word in name for name in names for word in ("atomic", ".begin(", ".transaction("))


def spans(statements: Sequence[ast.stmt], line: int | None) -> bool:
    return line is not None and statements[0].lineno <= line <= (statements[-1].end_lineno or 0)


def callee_name(node: ast.AST | None) -> str:
    """The last name of what a call calls. Empty for any other node."""
    callee = node.func if isinstance(node, ast.Call) else None
    return getattr(callee, "attr", None) or getattr(callee, "id", "")


def root(node: ast.AST) -> str:
    """The variable that an expression such as `order.lines[0]` starts from."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Starred):
        node = node.value
    return getattr(node, "id", "")


def _may_be_a_brokers(caught: ast.expr | None) -> bool:
    if isinstance(caught, ast.Tuple):
        return any(map(_may_be_a_brokers, caught.elts))
    return caught is None or not _NOT_A_BROKERS.fullmatch(ast.unparse(caught))
