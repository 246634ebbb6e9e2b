"""A call in a file, and what the code around it expects of it."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

from racekit.scan.fixing.names import FUNCTIONS, Scope, free_in, stored_in
from racekit.scan.fixing.source import Source

# A handler for one of these is there for the database or the input, and not for a broker.
_NOT_A_BROKERS = re.compile(
    r".*(DoesNotExist|NotFound|NoResultFound|MultipleObjectsReturned|Http404|PermissionDenied"
    r"|(Integrity|Validation|Key|Index|Lookup|Attribute|Protected)Error|StopIteration)"
)
# Further out, a handler is for the caller's own errors, unless it names one of these.
_PERHAPS_A_BROKERS = re.compile(
    r"(Base)?Exception(Group)?|(OS|IO|Environment|Runtime)Error|.*("
    r"(?i:connect|time_?out|operational|unavailable|broker|queue|publish|job|task|encode|pickl"
    r"|serializ|redis|kombu|celery|dramatiq|amqp|pika|kafka|boto|sqs|huey|smtp)|ClientError).*"
)
_HTTP_CLIENTS = ("requests.", "httpx.")
_LOGGING = re.compile(r"print|(.*\.)?_*(log|logger|logging|sentry_sdk)\.\w+|capture_\w+", re.I)
_PURE = frozenset({"str", "int", "len", "repr", "list", "dict", "tuple", "sorted"})
_MUTATORS = (
    *("append", "extend", "insert", "add", "update", "pop", "remove", "discard", "clear"),
    *("sort", "reverse", "setdefault", "popitem", "delete"),
)
_ENDS_ITS_USE = ("join", "wait", "close", "flush", "shutdown", "stop", "execute")
_ROLLS_BACK = ("set_rollback", "savepoint_rollback", "rollback", "abort", "exit")
# Queue libraries and their plugins copy the current tenant, user or language into a job.
_SETS_THE_SCENE = re.compile(r"\w*(_context|tenant|schema|impersonate)\w*|override\w*|scopes?")
_EXHAUSTS = (*_PURE, "set", "frozenset", "join", "sum", "min", "max", "any", "all", "next")
_KEEPS_ITS_ARGUMENTS = ("dict", "s", "si", "signature", "set", "chain", "group", "chord")
_CONTAINERS = (ast.List, ast.Tuple, ast.Set, ast.Dict)
JUMPS = (ast.Return, ast.Break, ast.Continue, ast.Yield, ast.YieldFrom)
_SAVES = ("save", "create", "bulk_create", "bulk_update")
_BLOCKS = (ast.With, ast.AsyncWith)
_SCOPES = (*FUNCTIONS, ast.Lambda)

Handling = ast.Try | ast.TryStar | ast.With | ast.AsyncWith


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
    def made_async(self) -> ast.expr | None:
        """The `function` of `await sync_to_async(function)(...)`."""
        match self.call.func:
            case ast.Call(args=[function], keywords=[]) as wrapper if self.awaited:
                return function if callee_name(wrapper) == "sync_to_async" else None
        return None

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
        return self.source.scope_of(self.call)

    @property
    def arguments(self) -> Iterator[tuple[str | None, ast.expr]]:
        """Each one's keyword, and its value without any stars."""
        for node in self.call.args:
            yield None, node.value if isinstance(node, ast.Starred) else node
        for keyword in self.call.keywords:
            yield keyword.arg, keyword.value

    @property
    def hook_given_its_result(self) -> CallSite | None:
        hook = self.parent
        if isinstance(hook, ast.Call) and callee_name(hook) == "on_commit":
            return CallSite(self.source, hook) if hook.args[:1] == [self.call] else None
        return None

    @property
    def hook_around(self) -> CallSite | None:
        """The call of `on_commit` that this is, or that is given the function which holds it."""
        nodes = [self.call, *self.source.ancestors(self.call)]
        name = getattr(self.function, "name", None)
        if isinstance(self.function, FUNCTIONS):
            later = (n for each in self.source.following(self.function) for n in ast.walk(each))
            calls = (node for node in later if isinstance(node, ast.Call) and node.args)
            nodes += [call for call in calls if root(call.args[0]) == name]
        hooks = (n for n in nodes if isinstance(n, ast.Call) and callee_name(n) == "on_commit")
        return next((CallSite(self.source, hook) for hook in hooks), None)

    @property
    def gives_no_other_result(self) -> bool:
        """Whether its function returns nothing, or only what this call does."""
        returns = (node for node in ast.walk(self.function) if isinstance(node, ast.Return))
        return all(node.value in (None, self.call) for node in returns)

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
                    is_read = self.uses_of(name) or self.source.may_hide(name, self.function)
                    return isinstance(self.function, FUNCTIONS) and not is_read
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

    def handlers(self, commit_line: int | None = None, *, distant: bool = False) -> list[Handling]:
        """What may catch the job's error, innermost first, and would miss one at the commit.

        A `distant` call only leads to the enqueue, and has many other ways to fail.
        """
        found: list[Handling] = []
        inner: ast.AST = self.call
        for node in self.around:
            if isinstance(node, ast.Try | ast.TryStar) and inner in node.body:
                alone = node.body == [self.statement] and not distant
                catches = any(alone or self._may_catch(h.type, distant) for h in node.handlers)
                if catches and not spans(node.body, commit_line):
                    found.append(node)
            elif isinstance(node, _BLOCKS) and not spans([node], commit_line):
                managers = (item.context_expr for item in node.items)
                if any(callee_name(manager) == "suppress" for manager in managers):
                    found.append(node)
            inner = node
        return found

    def _may_catch(self, caught: ast.expr | None, distant: bool) -> bool:
        if caught is None:
            return True
        if isinstance(caught, ast.Tuple):
            return any(self._may_catch(each, distant) for each in caught.elts)
        name = ast.unparse(caught)
        for binding in self.source.scope.bindings.get(name, ()):
            if isinstance(
                listed := getattr(self.source.parents[binding.node], "value", 0), ast.Tuple
            ):
                return self._may_catch(listed, distant)
        if _NOT_A_BROKERS.fullmatch(name):
            return False
        is_a_class = isinstance(caught, ast.Name | ast.Attribute) and re.search(
            r"(^|\.)_?[A-Z]+[a-z]\w*$", name
        )
        if not (distant and is_a_class):
            return True
        return bool(_PERHAPS_A_BROKERS.fullmatch(name)) and not name.startswith(_HTTP_CLIENTS)

    @property
    def precedes_a_rollback(self) -> bool:
        """Then the job is there to tell of the failure, or must go out whatever happens."""
        if self.is_in_a_finally:
            return True
        blocks = self._inside_the_transaction
        for node in blocks:
            if any(is_call_of(each, ["set_rollback"]) for each in self.source.block_of(node)):
                return True
        for node in blocks:
            if isinstance(node, ast.Return):
                break
            for later in self.source.following(node) if isinstance(node, ast.stmt) else ():
                if _always_fails(later):
                    return True
                if any(isinstance(n, JUMPS) or callee_name(n) == "commit" for n in ast.walk(later)):
                    return False
        return False

    @property
    def _inside_the_transaction(self) -> list[ast.AST]:
        return list(takewhile(lambda node: not opens_a_transaction(node), self.around[:-1]))

    @property
    def is_in_a_finally(self) -> bool:
        parents = self.source.parents
        return any(n in getattr(parents[n], "finalbody", ()) for n in self._inside_the_transaction)

    @property
    def follows_a_save(self) -> bool:
        calls = (node for node in ast.walk(self.function) if isinstance(node, ast.Call))
        return any(callee_name(c) in _SAVES and c.lineno < self.call.lineno for c in calls)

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

    def rebinds_later(self, names: set[str]) -> bool:
        stores = (node for node in self.later_nodes if isinstance(node, ast.Name))
        return any(names & stored_in(node) for node in stores)

    def is_changed_later(self, value: ast.expr, by_callers: Sequence[str] = ()) -> bool:
        """Whether an argument, or something in it, is changed in place after the call."""
        if isinstance(value, _CONTAINERS):
            held = (node for node in ast.iter_child_nodes(value) if isinstance(node, ast.expr))
            return any(self.is_changed_later(each, by_callers) for each in held)
        if isinstance(value, ast.Call) and callee_name(value) in _KEEPS_ITS_ARGUMENTS:
            given = [*value.args, *(keyword.value for keyword in value.keywords)]
            if isinstance(owner := getattr(value.func, "value", None), ast.Call):
                given.append(owner)
            return any(self.is_changed_later(each, by_callers) for each in given)
        if not isinstance(value, ast.Name | ast.Attribute):
            return False
        name = ast.unparse(value)
        changes = [node for node in self.later_nodes if self._changes(node, name)]
        if name in self._made_anew_each_turn:
            changes = [node for node in changes if getattr(node, "lineno", 0) >= self.call.lineno]
        return bool(changes) or name in by_callers

    def _changes(self, node: ast.AST, name: str) -> bool:
        part: ast.AST
        match node:
            case ast.Call(func=ast.Attribute(value=part, attr=method)) if method in _MUTATORS:
                pass
            case ast.Call(args=given) if name in self._collections and not is_quiet([node]):
                # Whatever is handed a list may fill it. Another enqueue will not.
                handed = any(isinstance(each, ast.Name) and each.id == name for each in given)
                return handed and callee_name(node) != callee_name(self.call)
            case ast.Attribute(value=part) | ast.Subscript(value=part):
                if type(node.ctx) is ast.Load:
                    return False
            case ast.AugAssign(target=part, value=ast.List() | ast.ListComp() | ast.Dict()):
                pass
            case _:
                return False
        while isinstance(part, ast.Subscript):
            part = part.value
        return ast.unparse(part) == name

    def _values_of(self, name: str) -> list[ast.expr]:
        """What the function assigns to a variable."""
        parents = (self.source.parents[each.node] for each in self.scope.bindings.get(name, ()))
        return [parent.value for parent in parents if isinstance(parent, ast.Assign)]

    @cached_property
    def _collections(self) -> set[str]:
        kinds = (ast.List, ast.Dict, ast.Set, ast.ListComp, ast.DictComp, ast.SetComp)
        names = self.scope.bindings
        return {n for n in names if any(isinstance(each, kinds) for each in self._values_of(n))}

    @cached_property
    def _made_anew_each_turn(self) -> set[str]:
        loop = next((n for n in self.around if isinstance(n, ast.For | ast.While)), None)
        steps = (each for each in getattr(loop, "body", ()) if isinstance(each, ast.Assign))
        earlier = (each for each in steps if each.lineno < self.call.lineno)
        made = (each for each in earlier if isinstance(each.value, (*_CONTAINERS, ast.Call)))
        return {name for each in made for name in stored_in(each)}

    def changes_of(self, inner: CallSite) -> list[str]:
        """The parameters of the called function whose values this caller goes on to change."""
        if not isinstance(inner.function, FUNCTIONS):
            return []
        parameters = [
            each.arg for each in inner.function.args.args if each.arg not in ("self", "cls")
        ]
        given = [*zip(parameters, self.call.args, strict=False), *self.arguments]
        return [name for name, value in given if name and self.is_changed_later(value)]

    @property
    def lazy_part(self) -> ast.AST | None:
        """What a deferred call would read too late, since binding it does not fix its value."""
        for node in ast.walk(self.call):
            consumer = self.source.parents[node]
            is_lazy = isinstance(node, ast.GeneratorExp) and callee_name(consumer) not in _EXHAUSTS
            if is_lazy and (consumer is self.call or self.rebinds_later(free_in(node))):
                return node
        receiver: ast.expr = getattr(self.call.func, "value", self.call.func)
        parts: list[ast.expr] = [receiver] if isinstance(receiver, ast.Call) else []
        if isinstance(receiver, ast.Name) and receiver.id in self.scope.bindings.keys() - {"self"}:
            made = (each for each in self._values_of(receiver.id) if isinstance(each, ast.Call))
            parts = [receiver, *made]
        return receiver if any(map(self.is_changed_later, parts)) else None

    def closed_at(self, commit_line: int | None) -> ast.AST | None:
        """What ends the life of the call's thread, pool, file or client, or waits for its job."""
        callee = self.call.func
        needed = {value.id for _, value in self.arguments if isinstance(value, ast.Name)}
        for block in self._blocks_ending_before(commit_line):
            if any(stored_in(item) & {root(callee), *needed} for item in block.items):
                return block
        for loop in self.later_nodes:
            is_later = isinstance(loop, ast.While) and loop.lineno > self.call.lineno
            if is_later and any(callee_name(node) == "sleep" for node in ast.walk(loop)):
                return loop
        # As with RQ's pipeline=, which must be given the job before it executes.
        users = [ast.unparse(getattr(callee, "value", callee)), *sorted(needed)]
        return next((end for user in users for end in self.later_calls(user, _ENDS_ITS_USE)), None)

    def setting_block(self, commit_line: int | None) -> ast.AST | None:
        """A block that chooses the tenant or the like, and ends before the commit."""
        for block in self._blocks_ending_before(commit_line):
            if any(_SETS_THE_SCENE.fullmatch(callee_name(i.context_expr)) for i in block.items):
                return block
        return None

    def _blocks_ending_before(self, commit_line: int | None) -> list[ast.With | ast.AsyncWith]:
        return [n for n in self.around if isinstance(n, _BLOCKS) and not spans([n], commit_line)]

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


def reads_attributes(nodes: Sequence[ast.AST], site: CallSite) -> set[str]:
    """The function's variables of which these nodes read an attribute."""
    parents = site.source.parents
    found = (inner for node in nodes for inner in ast.walk(node))
    reads = (n for n in found if isinstance(n, ast.Attribute))
    owners = {root(n) for n in reads if getattr(parents[n], "func", None) is not n}
    return owners & set(site.scope.bindings)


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


def _always_fails(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.If):
        branches = (statement.body, statement.orelse)
        return all(any(map(_always_fails, branch)) for branch in branches)
    return isinstance(statement, ast.Raise) or is_call_of(statement, _ROLLS_BACK)


def is_call_of(statement: ast.AST, functions: Sequence[str]) -> bool:
    """Whether the statement is a call of one of these."""
    value = statement.value if isinstance(statement, ast.Expr) else None
    return callee_name(value.value if isinstance(value, ast.Await) else value) in functions
