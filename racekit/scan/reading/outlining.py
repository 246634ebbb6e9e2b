"""Makes an outline from a syntax tree."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from racekit.scan.reading.outline import (
    STARTS_A_TASK,
    Attribute,
    Branch,
    Constant,
    Entered,
    Expression,
    Imported,
    Invoke,
    Item,
    Jump,
    Loop,
    Operation,
    Outline,
    Parameter,
    Scope,
    Step,
    Store,
    Try,
    Typed,
    With,
    called_name,
    last_name,
)

_WIRING_CALLS = {
    *("connect", "listen", "register", "defer_enqueues"),
    *("non_atomic_requests", "atomic", "on_commit"),
}
_WIRING_ATTRIBUTES = {"Task", "task_cls", "apply_async", "delay"}
_ADDS_ONE = {"append", "add", "appendleft"}
_ADDS_MANY = {"extend", "update", "insert"}
_COMPARISONS = {ast.Eq: "==", ast.Is: "==", ast.In: "in"}
_NEGATED = {ast.NotEq: "==", ast.IsNot: "==", ast.NotIn: "in"}
_Loop = ast.For | ast.AsyncFor | ast.While
_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


def outline(file: str, tree: ast.Module, setting_keys: Collection[str]) -> Outline:
    result = Outline(Scope(file))
    _Outliner(result, result.module, setting_keys).fill(tree.body)
    return result


class _Outliner:
    """Outlines one scope. Each `_on_<Node>` adds that node's steps, and returns its value."""

    def __init__(self, file: Outline, scope: Scope, setting_keys: Collection[str]) -> None:
        self._file, self._scope, self._setting_keys = file, scope, setting_keys
        self._steps: list[Step] = []
        self._results: list[Expression] = []
        self._loops: list[_Loop] = []
        """Those around this point, inside the innermost block that may commit."""
        self._closures: list[Scope] = []
        self._shared: set[str] = set()
        file.scopes.append(scope)

    def fill(self, body: Sequence[ast.stmt], returns: Expression = None) -> None:
        self._scope.body = self._block(body)
        self._scope.results = (*self._results, Typed(returns)) if returns else tuple(self._results)

    def _visit(self, node: ast.AST | None) -> Expression:
        if type(node) is ast.Name:
            return node.id
        return _HANDLERS.get(type(node), _Outliner._on_other)(self, node)

    def _block(self, statements: Sequence[ast.stmt]) -> Sequence[Step]:
        outer, self._steps = self._steps, []
        earlier = len(self._closures)
        steps = self._steps
        for statement in statements:
            self._visit(statement)
            # What an ExitStack enters holds for the rest of the block.
            last = self._steps[-1] if self._steps else None
            if type(last) is Invoke and last.name == "enter_context":
                inner: list[Step] = []
                self._steps.append(With(last.argument(0), inner, last.line))
                self._steps = inner
        if statements and isinstance(statements[-1], ast.Break | ast.Return | ast.Raise):
            for closure in self._closures[earlier:]:
                closure.loop_variables = ()
        self._steps = outer
        return tuple(steps)

    def _apart(self, node: ast.expr) -> tuple[Expression, Sequence[Step]]:
        """An expression that may not be evaluated, and its steps."""
        outer, self._steps = self._steps, []
        value = self._visit(node)
        steps, self._steps = self._steps, outer
        return value, steps

    def _bind(self, name: str, value: Expression) -> None:
        scope: Scope | None = self._scope
        if name in self._shared:
            # It is an outer scope's variable, and may change at any time.
            while scope and (scope := scope.parent):
                if name in scope.bindings:
                    scope.bindings[name].append(None)
        else:
            self._scope.bindings.setdefault(name, []).append(value)

    def _assign(self, target: ast.expr | None, value: Expression) -> None:
        match target:
            case ast.Name(id=name):
                self._bind(name, value)
                if name.islower():
                    self._note_setting(name, value)
            case ast.Attribute(attr=name):
                self._steps.append(
                    store := Store(self._visit(target.value), name, value, target.lineno)
                )
                if store.owner in ("self", "cls") and (cls := self._scope.owner):
                    self._bind(f".{name}", value)
                    cls.bindings.setdefault(f".{name}", []).append(self._scope)
                if name in _WIRING_ATTRIBUTES:
                    self._file.wiring.append((store, self._scope))
            case ast.Subscript():
                container, key = self._visit(target.value), self._visit(target.slice)
                if type(key) is Constant:
                    self._note_setting(key.value, value)
                self._grow(container, value)
            case ast.Tuple(elts=targets) | ast.List(elts=targets):
                paired = type(value) is Operation and value.operator == "[]"
                values = value.operands if type(value) is Operation and paired else ()
                for index, each in enumerate(targets):
                    self._assign(
                        each, values[index] if len(values) == len(targets) else Item(value)
                    )
            case ast.Starred():
                self._assign(target.value, None)

    def _grow(self, container: Expression, item: Expression) -> None:
        if type(container) is str and container in self._scope.bindings:
            self._bind(container, Operation("[]", (item,)))
        elif type(container) is str and container == self._scope.other_keywords:
            self._bind(container, None)
        elif type(container) is str and item in self._scope.parameter_names:
            names = {self._scope.name, self._scope.parent.name if self._scope.parent else ""}
            self._file.registries.setdefault(container, set()).update(names - {""})
        elif type(item) is Scope or called_name(item) == "partial":
            key = (
                container.argument(0)
                if type(container) is Invoke
                else getattr(container, "key", None)
            )
            name = str(key.value) if type(key) is Constant else last_name(container)
            self._file.stashes.setdefault(name, []).append((item, self._scope))

    def _note_setting(self, key: object, value: Expression) -> None:
        if key in self._setting_keys:
            self._file.settings.append((str(key), value))

    def _annotation(self, node: ast.expr | None) -> Expression:
        if type(node) is ast.Constant and isinstance(node.value, str):
            with suppress(SyntaxError, ValueError):
                return self._annotation(ast.parse(node.value, mode="eval").body)
        return self._apart(node)[0] if node else None

    def _on_other(self, node: ast.AST | None) -> Expression:
        if node is None:
            return None
        return Operation("+", [self._visit(child) for child in ast.iter_child_nodes(node)])

    def _on_Constant(self, node: ast.Constant) -> Expression:
        return Constant(node.value)

    def _on_Attribute(self, node: ast.Attribute) -> Expression:
        return Attribute(self._visit(node.value), node.attr)

    def _on_Subscript(self, node: ast.Subscript) -> Expression:
        return Item(self._visit(node.value), self._visit(node.slice))

    def _on_Call(self, node: ast.Call) -> Expression:
        callee = self._visit(node.func)
        arguments: list[Expression] = []
        keywords: list[tuple[str, Expression]] = []
        for argument in node.args:
            if keywords or type(argument) is ast.Starred:
                keywords.append(("*", self._visit(argument)))
            else:
                arguments.append(self._visit(argument))
        for keyword in node.keywords:
            keywords.append((keyword.arg or "**", value := self._visit(keyword.value)))
            self._note_setting(keyword.arg, value)
        end = node.end_lineno or node.lineno, node.end_col_offset or 0
        name = last_name(callee)
        if name in STARTS_A_TASK and self._steps and arguments[:1] == self._steps[-1:]:
            # The coroutine runs in the task and not here, as a callable that is handed over does.
            work = self._steps.pop()
            assert type(work) is Invoke
            arguments[0] = replace(work, callee="partial", arguments=(work.callee, *work.arguments))
        elif name == "setdefault" and len(arguments) == 2 and type(arguments[0]) is Constant:
            self._note_setting(arguments[0].value, arguments[1])
        call = Invoke(callee, tuple(arguments), tuple(keywords), node.lineno, *end)
        self._steps.append(call)
        if name in _WIRING_CALLS:
            self._file.wiring.append((call, self._scope))
        elif type(callee) is Attribute and (name in _ADDS_ONE or name in _ADDS_MANY):
            self._grow(callee.owner, call.argument(0) if name in _ADDS_ONE else None)
        return call

    def _on_Await(self, node: ast.Await | ast.Starred) -> Expression:
        return self._visit(node.value)

    _on_Starred = _on_Await

    def _on_NamedExpr(self, node: ast.NamedExpr) -> Expression:
        self._assign(node.target, value := self._visit(node.value))
        return value

    def _on_List(self, node: ast.List | ast.Tuple | ast.Set) -> Expression:
        items = [(self._visit(each), type(each) is ast.Starred) for each in node.elts]
        return Operation("[]", [Item(item) if starred else item for item, starred in items])

    _on_Tuple = _on_Set = _on_List

    def _on_Dict(self, node: ast.Dict) -> Expression:
        pairs: list[Expression] = []
        for key, value in zip(node.keys, node.values, strict=True):
            name, item = self._visit(key), self._visit(value)
            if type(name) is Constant:
                self._note_setting(name.value, item)
            if type(item) is not Constant:
                pairs += name, item
        return Operation("{}", pairs)

    def _on_ListComp(
        self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp
    ) -> Expression:
        for generator in node.generators:
            self._assign(generator.target, Item(self._visit(generator.iter)))
            for test in generator.ifs:
                self._visit(test)
        item = self._visit(node.value if isinstance(node, ast.DictComp) else node.elt)
        return Operation("[]", (item, None))

    _on_SetComp = _on_GeneratorExp = _on_DictComp = _on_ListComp

    def _on_BinOp(self, node: ast.BinOp) -> Expression:
        # Generated code adds up thousands of terms, which would exhaust the stack.
        terms, left = [node.right], node.left
        while type(left) is ast.BinOp:
            terms.append(left.right)
            left = left.left
        return Operation("+", [self._visit(term) for term in (left, *reversed(terms))])

    def _on_UnaryOp(self, node: ast.UnaryOp) -> Expression:
        operand = self._visit(node.operand)
        return Operation("not", (operand,)) if type(node.op) is ast.Not else None

    def _on_Compare(self, node: ast.Compare) -> Expression:
        operands = [self._visit(each) for each in (node.left, *node.comparators)]
        kind = type(node.ops[0]) if len(node.ops) == 1 else ast.cmpop
        if kind in _NEGATED:
            return Operation("not", (Operation(_NEGATED[kind], operands),))
        return Operation(_COMPARISONS.get(kind, "+"), operands)

    def _on_BoolOp(self, node: ast.BoolOp) -> Expression:
        operator = "and" if type(node.op) is ast.And else "or"
        operands = [self._visit(node.values[0])]
        for later in node.values[1:]:
            value, steps = self._apart(later)
            if steps:
                arms = (steps, ()) if operator == "and" else ((), steps)
                self._steps.append(Branch(Operation(operator, tuple(operands)), *arms))
            operands.append(value)
        return Operation(operator, operands)

    def _on_IfExp(self, node: ast.IfExp) -> Expression:
        test = self._visit(node.test)
        (one, its_steps), (other, other_steps) = self._apart(node.body), self._apart(node.orelse)
        if its_steps or other_steps:
            self._steps.append(Branch(test, its_steps, other_steps))
        return Operation("if", (test, one, other))

    def _on_Yield(self, node: ast.Yield | ast.YieldFrom) -> Expression:
        self._results.append(self._visit(node.value))
        self._scope.is_generator = True
        if type(node) is ast.Yield:
            self._steps.append(Jump.YIELD)
        return None

    _on_YieldFrom = _on_Yield

    def _on_FunctionDef(self, node: _Function) -> Expression:
        name = getattr(node, "name", "")
        scope = Scope(self._scope.file, name, node.lineno, self._scope)
        scope.is_async = type(node) is ast.AsyncFunctionDef
        given = node.args
        positional = [*given.posonlyargs, *given.args]
        defaults = [*[None] * (len(positional) - len(given.defaults)), *given.defaults]
        scope.parameters = tuple(
            Parameter(arg.arg, self._visit(default), self._annotation(arg.annotation), in_order)
            for args, values, in_order in (
                (positional, defaults, True),
                (given.kwonlyargs, given.kw_defaults, False),
            )
            for arg, default in zip(args, values, strict=True)
        )
        scope.parameter_names = tuple(parameter.name for parameter in scope.parameters)
        scope.other_keywords = given.kwarg.arg if given.kwarg else ""
        if given.vararg:
            scope.bindings[given.vararg.arg] = [None]
        inner = _Outliner(self._file, scope, self._setting_keys)
        if isinstance(node, ast.Lambda):
            inner.fill([ast.Return(node.body)])
        else:
            self._define(scope, node)
            inner.fill(node.body, self._annotation(node.returns))
        if self._loops:
            own = {*scope.bindings, *scope.parameter_names}
            body = node.body if isinstance(node.body, list) else [node.body]
            scope.loop_variables = sorted(_names(*body) - own & _changing(self._loops[0]))
            self._closures.append(scope)
        return scope

    _on_AsyncFunctionDef = _on_Lambda = _on_FunctionDef

    def _on_ClassDef(self, node: ast.ClassDef) -> None:
        scope = Scope(self._scope.file, node.name, node.lineno, self._scope, is_class=True)
        scope.bases = [self._visit(base) for base in node.bases]
        self._define(scope, node)
        _Outliner(self._file, scope, self._setting_keys).fill(node.body)

    def _define(
        self, scope: Scope, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
    ) -> None:
        if node.decorator_list:
            scope.decorators = [(self._apart(each)[0], each.lineno) for each in node.decorator_list]
        if not scope.has_decorator("overload", "setter", "deleter"):
            self._bind(node.name, scope)

    def _on_Expr(self, node: ast.Expr) -> None:
        if type(call := self._visit(node.value)) is Invoke:
            call.stands_alone = True

    def _on_Assign(self, node: ast.Assign) -> None:
        value = self._visit(node.value)
        for target in node.targets:
            self._assign(target, value)

    def _on_AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self._assign(node.target, self._visit(node.value))
        if node.value or type(node.target) is ast.Name:
            steps = len(self._steps)
            self._assign(node.target, Typed(self._annotation(node.annotation)))
            del self._steps[steps:]

    def _on_AugAssign(self, node: ast.AugAssign) -> None:
        self._assign(node.target, Operation("+", (self._visit(node.value),)))

    def _on_Global(self, node: ast.Global | ast.Nonlocal) -> None:
        self._shared.update(node.names)

    _on_Nonlocal = _on_Global

    def _on_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            self._file.imports.add(top := alias.name.partition(".")[0])
            self._bind(alias.asname or top, Imported(alias.name, top_only=not alias.asname))

    def _on_ImportFrom(self, node: ast.ImportFrom) -> None:
        if node.module and not node.level:
            self._file.imports.add(node.module.partition(".")[0])
        for alias in node.names:
            imported = Imported(node.module or "", node.level, alias.name)
            self._bind(alias.asname or alias.name, imported)

    def _on_Return(self, node: ast.Return) -> None:
        self._results.append(self._visit(node.value))
        self._steps.append(Jump.RETURN)

    def _on_Raise(self, node: ast.Raise) -> None:
        self._visit(node.exc)
        self._steps.append(Jump.RAISE)

    def _on_Break(self, node: ast.Break | ast.Continue) -> None:
        self._steps.append(Jump.BREAK)

    _on_Continue = _on_Break

    def _on_If(self, node: ast.If) -> None:
        test = self._visit(node.test)
        self._steps.append(Branch(test, self._block(node.body), self._block(node.orelse)))

    def _on_Match(self, node: ast.Match) -> None:
        subject = self._visit(node.subject)
        rest: Sequence[Step] = ()
        for case in reversed(node.cases):
            test: Expression = None
            match case:
                case ast.match_case(pattern=ast.MatchValue(value=value), guard=None):
                    test = Operation("==", (subject, self._visit(value)))
                case ast.match_case(pattern=ast.MatchAs(pattern=None), guard=None):
                    test = Constant(True)
            rest = (Branch(test, self._block(case.body), rest),)
        self._steps += rest

    def _on_For(self, node: _Loop) -> None:
        if isinstance(node, ast.While):
            self._visit(node.test)
        else:
            self._assign(node.target, Item(self._visit(node.iter)))
        self._loops.append(node)
        self._steps.append(Loop(self._block(node.body)))
        self._loops.pop()
        if node.orelse:
            self._steps.append(Branch(None, self._block(node.orelse), ()))

    _on_AsyncFor = _on_While = _on_For

    def _on_With(self, node: ast.With | ast.AsyncWith) -> None:
        managers = []
        for item in node.items:
            managers.append(self._visit(item.context_expr))
            self._assign(item.optional_vars, Entered(managers[-1]))
        loops = self._loops
        # A transaction inside the loop runs its callbacks before the next turn.
        if any(
            word in called_name(each) for each in managers for word in ("atomic", "transaction")
        ):
            self._loops = []
        body = self._block(node.body)
        self._loops = loops
        for manager in reversed(managers):
            body = (With(manager, body, node.lineno),)
        self._steps += body

    _on_AsyncWith = _on_With

    def _on_Try(self, node: ast.Try | ast.TryStar) -> None:
        body = self._block(node.body)
        # The handler is a stand-in for an older Django, and does not run.
        if all(map(_imports_from_django, node.body)):
            self._steps += self._block([*node.orelse, *node.finalbody])
            return
        handlers = [self._block(handler.body) for handler in node.handlers]
        for handler in node.handlers:
            if handler.name:
                self._bind(handler.name, None)
        self._steps.append(
            Try(body, handlers, self._block(node.orelse), self._block(node.finalbody))
        )

    _on_TryStar = _on_Try


_HANDLERS: dict[type, Callable[[_Outliner, Any], Expression]] = {
    getattr(ast, name.removeprefix("_on_")): method
    for name, method in vars(_Outliner).items()
    if name.startswith("_on_") and name != "_on_other"
}


def _imports_from_django(statement: ast.stmt) -> bool:
    return type(statement) is ast.ImportFrom and (statement.module or "").startswith("django.db")


def _names(*nodes: ast.AST) -> set[str]:
    return {each.id for node in nodes for each in ast.walk(node) if type(each) is ast.Name}


def _changing(loop: _Loop) -> set[str]:
    """The variables that may differ from turn to turn. One that is set to the same does not."""
    changing: set[str] = set()
    for node in ast.walk(loop):
        match node:
            case (
                ast.For(target=target) | ast.AsyncFor(target=target) | ast.AugAssign(target=target)
            ):
                changing |= _stored(target)
            case ast.Assign(value=value) | ast.AnnAssign(value=ast.expr() as value):
                calls = any(type(each) is ast.Call for each in ast.walk(value))
                if calls or changing & _names(value):
                    changing |= _stored(node)
    return changing


def _stored(node: ast.AST) -> set[str]:
    names = (each for each in ast.walk(node) if type(each) is ast.Name)
    return {name.id for name in names if type(name.ctx) is ast.Store}
