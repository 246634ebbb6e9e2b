"""Works out what an expression stands for, through imports, assignments, calls and annotations.

The order of assignments is ignored: a variable may be anything that is ever assigned to it. A
function is read once for each kind of call, so that a constant or an object that one caller
passes does not leak into another's path.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from racekit.scan.reading.classes import Ancestor, Classes
from racekit.scan.reading.codebase import QUEUE_PACKAGES, Codebase, ModulePath
from racekit.scan.reading.orm import Orm
from racekit.scan.reading.outline import (
    Attribute,
    Constant,
    Entered,
    Expression,
    Imported,
    Invoke,
    Item,
    Operation,
    Scope,
    Typed,
    called_name,
    last_name,
)
from racekit.scan.reading.values import (
    OPEN_CALL,
    UNKNOWN,
    Arguments,
    Class,
    Frame,
    Function,
    Instance,
    Items,
    Module,
    Route,
    Rows,
    Special,
    Value,
    Values,
    literal,
)

_QUEUE = re.compile(rf"({QUEUE_PACKAGES})\b")
# Routes into other packages only show that a value is not the project's.
_FOLLOWED = re.compile(
    rf"({QUEUE_PACKAGES}|django\.(db|dispatch)|blinker|fastapi|\w*sqlalchemy|sqlmodel|psycopg2?"
    r"|sqlite3|asyncpg|threading|multiprocessing|racekit|reversion)\b"
)
_MAKES_A_JOB = re.compile(r"(task|job|actor|\.background)(\(\))+$")
_SIGNATURE = re.compile(r"celery\..*\.(s|si|signature|set)\(\)|celery\.(chain|group)\(\)")
_SAME_CALLABLE = {"sync_to_async", "async_to_sync", "database_sync_to_async", "staticmethod"}
_SAME_ITEMS = {"list", "set", "tuple", "sorted", "reversed", "iter", "values", "copy", "deepcopy"}
_READS_A_KEY = {"get", "pop", "setdefault"}
_UNIONS = {"Optional", "Union", "Annotated", "Mapped", "Final", "ClassVar"}
_PROPERTIES = ("property", "cached_property", "classproperty")
CONTEXT_MANAGERS = ("contextmanager", "asynccontextmanager")

_MOST_VALUES, _MOST_KEYS, _DEEPEST, _DEEPEST_CLOSURE = 24, 50, 60, 4
_MOST_OVERRIDES = 4
# Past these many readings of one function, such arguments count as unknown.
_READINGS_WITH_OBJECTS, _READINGS_WITH_FLAGS, _READINGS_WITH_CALLABLES = 40, 400, 2000

Receiver = Class | Instance | Rows


class Resolver:
    def __init__(self, codebase: Codebase) -> None:
        self.codebase, self.orm = codebase, Orm(self)
        self._frames: dict[object, Frame] = {}
        self._readings: Counter[Scope] = Counter()
        self._members: dict[tuple[Scope, str, bool], Sequence[tuple[Scope, Scope]]] = {}
        self._attributes: dict[object, Values] = {}
        self._declarations: dict[tuple[str, Scope], Values] = {}
        self._depth = 0
        self.classes = Classes(codebase.scopes(), self._bases)
        self.classes.link()
        # What was worked out for the bases did not know of subclasses.
        self._members.clear()
        self._attributes.clear()
        self._declarations.clear()

    def frame_of(self, scope: Scope) -> Frame:
        """The scope as any caller may run it."""
        if (frame := self._frames.get(scope)) is None:
            outer = self.frame_of(_enclosing(scope)) if scope.parent else None
            frame = self._frames[scope] = Frame(scope, outer)
        return frame

    def value(self, expression: Expression, frame: Frame) -> Values:
        if type(expression) is str or type(expression) is Invoke:
            if (known := frame.variables.get(expression)) is not None:
                return known
        elif type(expression) is Constant:
            return (expression,)
        if expression is None or self._depth > _DEEPEST:
            return UNKNOWN
        self._depth += 1
        try:
            return self._evaluate(expression, frame)
        finally:
            self._depth -= 1

    def _evaluate(self, expression: Expression, frame: Frame) -> Values:
        if type(expression) is str:
            return self._variable(expression, frame)
        if type(expression) is Attribute:
            return self.attributes(self.owners(expression, frame), expression, frame)
        if type(expression) is Invoke:
            found = frame.variables[expression] = self._result(expression, frame)
            return found
        match expression:
            case Imported():
                return self._imported(expression, frame.scope.file)
            case Scope():
                return self._defined(expression, frame)
            case Item():
                return self._item(expression, frame)
            case Typed():
                return self._typed(expression.annotation, frame)
            case Entered():
                return _union(map(self._entered, self.value(expression.manager, frame)))
            case Operation("[]"):
                return (Items(_union(self.value(each, frame) for each in expression.operands)),)
            case Operation("{}"):
                items = [self.value(each, frame) for each in expression.operands[: _MOST_KEYS * 2]]
                pairs = tuple(zip(items[::2], items[1::2], strict=True))
                return (Items(_union((*items[1::2], UNKNOWN)), pairs),)
            case Operation("if" | "or" | "and"):
                results = expression.operands[expression.operator == "if" :]
                return _union(self.value(each, frame) for each in results)
            case Operation("+"):
                # `first | second` is a chain of Celery's, and `[a] + more` a list.
                values = _union(self.value(each, frame) for each in expression.operands[:2])
                if len(values) > 1 and all(map(_is_signature, values)):
                    return (Route("celery.chain()", getattr(values[0], "job", None)),)
                return (*(each for each in values if type(each) in (Route, Items)), *UNKNOWN)
        return UNKNOWN

    def _variable(self, name: str, frame: Frame) -> Values:
        holder: Frame | None = frame
        while holder:
            if (known := holder.variables.get(name)) is not None:
                return known
            scope = holder.scope
            if (
                name in scope.bindings
                or name in scope.parameter_names
                or name == scope.other_keywords
            ):
                return self._bound(name, holder)
            if holder.outer is None:
                return self._from_star(name, holder) or (Route(name),)
            holder = holder.outer
        return UNKNOWN

    def _bound(self, name: str, frame: Frame) -> Values:
        if (known := frame.variables.get(name)) is not None:
            return known
        # A definition that leads back to itself finds this.
        frame.variables[name] = UNKNOWN
        scope = frame.scope
        found = [self.value(each, frame) for each in scope.bindings.get(name, ())[:_MOST_VALUES]]
        if name in scope.parameter_names:
            found.insert(0, frame.bound.get(name) or self._declared(name, scope))
        elif name == scope.other_keywords:
            found.insert(0, frame.bound.get(name, UNKNOWN))
        elif not scope.is_function:
            found += self._stashed(name, frame), self._registered(name, scope.file)
        values = found[0] if len(found) == 1 and len(found[0]) == 1 else _union(found)
        if not scope.is_function and not isinstance(getattr(values[0], "value", ""), str):
            # A flag of a module or a class is a setting, which something else may change.
            values = _union((values, UNKNOWN))
        frame.variables[name] = values
        return values

    def _declared(self, name: str, scope: Scope) -> Values:
        """What a parameter may be for any caller."""
        if (known := self._declarations.get((name, scope))) is None:
            known = self._declarations[name, scope] = self._from_signature(name, scope)
        return known

    def _from_signature(self, name: str, scope: Scope) -> Values:
        parameter = next(each for each in scope.parameters if each.name == name)
        outer = self.frame_of(scope.parent or scope)
        if (owner := scope.owner) and parameter is scope.parameters[0]:
            if scope.has_decorator("classmethod"):
                return (Class(owner, exact=False),)
            if not scope.has_decorator("staticmethod"):
                return (Instance(owner, exact=False),)
        if owner and (declared := self.orm.declared_by(owner, name)):
            return declared
        default = self.value(parameter.default, outer)
        return _union((self._typed(parameter.annotation, outer), default, UNKNOWN))

    def _typed(self, annotation: Expression, frame: Frame) -> Values:
        if type(annotation) is Operation:
            return _union(self._typed(each, frame) for each in annotation.operands)
        if type(annotation) is Item:
            generic = last_name(annotation.container)
            inner = self._typed(annotation.key, frame)
            if generic in _UNIONS:
                return inner
            if generic.lower() == "type":
                return _union((Class(v.scope, False),) for v in inner if type(v) is Instance)
            outer = self._typed(annotation.container, frame)
            return (Items(inner),) if outer == UNKNOWN else outer
        found: list[Value] = []
        for value in self.value(annotation, frame):
            if type(value) is Class:
                found.append(Instance(value.scope, exact=False, declared=True))
            elif type(value) is Route and _FOLLOWED.match(value.text):
                found.append(value if value.text.endswith(")") else value.step("()"))
        return tuple(found) or UNKNOWN

    def _from_star(self, name: str, frame: Frame) -> Values:
        if (key := f"*{name}") not in frame.variables:
            frame.variables[key] = ()
            stars = (each for each in frame.scope.bindings.get("*", ()) if type(each) is Imported)
            found = (v for star in stars for v in self.value(star._replace(name=name), frame))
            frame.variables[key] = tuple(
                value
                for value in found
                if value is not Special.UNKNOWN
                and (type(value) is not Route or value.calls or _QUEUE.match(value.text))
            )
        return frame.variables[key]

    def _imported(self, imported: Imported, file: str) -> Values:
        names = [name for name in (*imported.module.split("."), imported.name) if name]
        if imported.level:
            return self._descend(tuple(file.split("/"))[: -imported.level], names)
        if (top := self.codebase.top_package(names, file)) is None:
            return (Route(names[0] if imported.top_only else ".".join(names)),)
        return self._descend(top, [] if imported.top_only else names[1:])

    def _descend(self, path: ModulePath, names: Sequence[str]) -> Values:
        while len(names) > 1 and (*path, names[0]) in self.codebase:
            path, names = (*path, names[0]), names[1:]
        values: Values = (Module(path),)
        for name in names:
            values = _union(self.attribute(each, name) for each in values)
        return values

    @staticmethod
    def instance_of(value: Class) -> Instance:
        return Instance(value.scope, value.exact, new=True)

    def dotted(self, name: str) -> Values:
        """What `shop.jobs.enqueue` or `shop.jobs:Queue.push` names."""
        module, _, last = name.replace(":", ".").rpartition(".")
        return self._imported(Imported(module, 0, last), "")

    def _defined(self, scope: Scope, frame: Frame) -> Values:
        plain: Value = Class(scope)
        if not scope.is_class:
            plain = Function(scope, frame if frame.scope.is_function else None)
        for decorator, _ in scope.decorators:
            for value in self.value(decorator, frame):
                if type(value) is Route:
                    made: Values = (value.step("()"),)
                elif type(value) is Function:
                    made = self.returned(value, Arguments(((Special.PLACEHOLDER,),)))
                else:
                    continue
                for each in made:
                    if type(each) is Route and _is_job(each.text):
                        return (Route(each.text, scope, each.calls),)
        return (plain,)

    def _bases(self, scope: Scope) -> Sequence[Ancestor]:
        frame = self.frame_of(scope.parent or scope)
        bases = (base.container if type(base) is Item else base for base in scope.bases)
        return [
            value.scope if type(value) is Class else value
            for base in bases
            for value in self.value(base, frame)
            if type(value) is Class or type(value) is Route
        ]

    def owners(self, attribute: Attribute, frame: Frame) -> Values:
        """What the attribute is read from. For `super()`, that is the method's own receiver."""
        if not _is_super(attribute.owner):
            return self.value(attribute.owner, frame)
        method = _method_around(frame)
        return self._variable(method.parameters[0].name, frame) if method else UNKNOWN

    def attributes(self, owners: Values, attribute: Attribute, frame: Frame) -> Values:
        name = attribute.name
        method = _method_around(frame) if _is_super(attribute.owner) else None
        if len(owners) == 1 and not method:
            values = self.attribute(owners[0], name)
        else:
            after = method and self._skipped_by_super(attribute.owner, method, frame)
            values = _union(self.attribute(each, name, after) for each in owners)
        stashed = self._stashed(name, frame)
        return (*values, *stashed) if stashed else values

    def _skipped_by_super(self, call: Expression, method: Scope, frame: Frame) -> Scope | None:
        named = self.value(call.argument(0) if type(call) is Invoke else None, frame)[0]
        return named.scope if type(named) is Class and named.exact else method.owner

    def attribute(self, owner: Value, name: str, after: Scope | None = None) -> Values:
        if type(owner) is Route:
            return (owner.step(f".{name}"),) if owner.is_short else UNKNOWN
        if type(owner) is Module:
            return self._in_module(owner.path, name)
        if type(owner) is Instance or type(owner) is Class:
            if (known := self._attributes.get(key := (owner, name, after))) is None:
                known = self._attributes[key] = self._member(owner, name, after)
            return known
        if type(owner) is Rows:
            if name == "model":
                return (Class(owner.model),)
            homes = (self.classes.home_of(each, name, after) for each in owner.managers)
            if home := next(filter(None, homes), None):
                return self._read_member(home, name, owner)
        return UNKNOWN

    def _in_module(self, path: ModulePath, name: str) -> Values:
        found: Values = ()
        if module := self.codebase.module(path):
            frame = self.frame_of(module)
            found = (
                self._bound(name, frame)
                if name in module.bindings
                else self._from_star(name, frame)
            )
        if found in ((), UNKNOWN) and (*path, name) in self.codebase:
            return (Module((*path, name)),)
        return found or UNKNOWN

    def _member(self, owner: Class | Instance, name: str, after: Scope | None) -> Values:
        if name == "__class__":
            return (Class(owner.scope, owner.exact),)
        if after:
            home = self.classes.home_of(owner.scope, name, after)
            homes = [(owner.scope, home)] if home else []
        else:
            homes = list(self._homes(owner.scope, name, owner.exact))
        found: list[Value] = []
        for scope, home in homes:
            if scope is owner.scope:
                found += self._read_member(home, name, owner)
                continue
            # From here on the path belongs to the subclass, and never strays into its sibling.
            members = self._read_member(home, name, _narrowed(owner, scope))
            if type(owner) is Instance and self._may_be_no_subclass(owner, len(homes)):
                members = tuple(
                    replace(each, unsure_override=True) if type(each) is Function else each
                    for each in members
                )
            found += members
        if homes and homes[0][0] is owner.scope:
            return tuple(found)
        return (*found, *self._inherited(owner, name))

    def _may_be_no_subclass(self, owner: Instance, overrides: int) -> bool:
        """A table's rows load as its own class, and an annotation allows more than is passed."""
        if self.classes.has_own_rows(owner.scope):
            return True
        return owner.declared and overrides > _MOST_OVERRIDES

    def _homes(self, scope: Scope, name: str, exact: bool) -> Sequence[tuple[Scope, Scope]]:
        """Each class that defines the attribute, after the first class that gets it from there."""
        if (key := (scope, name, exact)) not in self._members:
            homes: dict[Scope | None, Scope] = {}
            for each in (scope,) if exact else (scope, *self.classes.descendants(scope)):
                homes.setdefault(self.classes.home_of(each, name), each)
            self._members[key] = [(first, home) for home, first in homes.items() if home]
        return self._members[key]

    def _inherited(self, owner: Class | Instance, name: str) -> Values:
        """An attribute that a library's base class gives."""
        if self.orm.is_table(owner.scope):
            return self.orm.default_member(owner, name) or UNKNOWN
        for base in self.classes.ancestors(owner.scope):
            if type(base) is Route and (_FOLLOWED.match(base.text) or "_queryset" in base.text):
                return (Route(f"{base.text}().{name}", base.job or owner.scope, base.calls),)
        return UNKNOWN

    def _read_member(self, home: Scope, name: str, owner: Receiver) -> Values:
        found: list[Value] = []
        for method in home.bindings.get(f".{name}", ())[:_MOST_VALUES]:
            if type(method) is Scope:
                found += self._bound(f".{name}", self.frame_of(method))
        is_table = type(owner) is not Rows and self.orm.is_table(owner.scope)
        for value in self._bound(name, self.frame_of(home)) if name in home.bindings else ():
            if type(value) is Function:
                found += self._method(value, owner)
            elif is_table and type(owner) is not Rows:
                found += self.orm.member(owner, name, value)
            else:
                found.append(value)
        # Code elsewhere may set an instance's attribute.
        unsure = type(owner) is Instance and any(type(each) is Constant for each in found)
        return _union((found, UNKNOWN if unsure else ()))

    def _method(self, function: Function, owner: Receiver) -> Values:
        scope = function.scope
        guessed = type(owner) is Instance and owner.guessed
        if scope.decorators:
            if scope.has_decorator("staticmethod"):
                return (function,)
            if scope.has_decorator("classmethod") and type(owner) is not Rows:
                return (Function(scope, function.outer, Class(owner.scope, owner.exact), guessed),)
            if scope.has_decorator(*_PROPERTIES):
                return self.returned(Function(scope, function.outer, owner), Arguments())
        if type(owner) is Class:
            return (function,)
        return (Function(scope, function.outer, owner, guessed),)

    def _stashed(self, key: object, frame: Frame) -> Values:
        """The callbacks that this file appends to a list of that name."""
        stashes = self.codebase.outlines[frame.scope.file].stashes
        if not stashes or key not in stashes:
            return ()
        found = _union(self.value(each, self.frame_of(scope)) for each, scope in stashes[str(key)])
        return (
            Items(tuple(replace(v, guessed=True) if type(v) is Function else v for v in found)),
        )

    def _registered(self, container: str, file: str) -> Values:
        """The functions that a decorator puts in it. Which one a lookup gives is a guess."""
        if not (decorators := self.codebase.outlines[file].registries.get(container)):
            return ()
        scopes = (each for each in self.codebase.scopes() if each.has_decorator(*decorators))
        found = tuple(Function(each, guessed=True) for each in scopes if each.is_function)
        return (Items(found),) if found else ()

    def _item(self, item: Item, frame: Frame) -> Values:
        if last_name(item.container) in _UNIONS:
            return _union(_items(each) for each in self.value(item.key, frame))
        containers = self.value(item.container, frame)
        if type(item.key) is Constant and (found := self._by_key(containers, item.key, frame)):
            return found
        key = self.value(item.key, frame) if item.key else None
        return _union(_looked_up(each, key) if key else _items(each) for each in containers)

    def _by_key(self, containers: Values, key: Constant, frame: Frame) -> Values:
        if len(containers) == 1 and type(given := containers[0]) is Arguments:
            return dict(given.keywords).get(str(key.value), UNKNOWN)
        return self._stashed(key.value, frame)

    def _entered(self, manager: Value) -> Values:
        if type(manager) is Function and manager.given:
            return self._results(self.enter(manager, Arguments()))
        if type(manager) is Instance:
            for name in ("__enter__", "__aenter__"):
                for method in self.attribute(manager, name):
                    if type(method) is Function:
                        return self.returned(method, Arguments())
        return (manager,)

    def _result(self, call: Invoke, frame: Frame) -> Values:
        callee = call.callee
        if type(callee) is not Attribute:
            return _union([self._call(each, call, frame) for each in self.value(callee, frame)])
        owners, key = self.owners(callee, frame), call.argument(0)
        reads = callee.name in _READS_A_KEY
        if reads and type(key) is Constant and (found := self._by_key(owners, key, frame)):
            return found
        if callee.name in ("as_manager", "from_queryset"):
            classes = (*owners, *self.value(key, frame))
            queryset = next((each.scope for each in reversed(classes) if type(each) is Class), None)
            return (Route("django.db.models.Manager", queryset),)
        results = []
        for owner in owners[:_MOST_VALUES]:
            methods = self.attributes((owner,), callee, frame)
            if type(owner) is Rows and methods == UNKNOWN:
                results.append(self.orm.after_method(owner, call, frame))
            elif type(owner) is Instance and methods == UNKNOWN:
                made = self.orm.declared_by(owner.scope, callee.name)
                results.append(made or self._call(Special.UNKNOWN, call, frame))
            elif type(owner) is Items and owner.keys and reads:
                results += (
                    _looked_up(owner, self.value(key, frame)),
                    self.value(call.argument(1), frame),
                )
            elif type(owner) is Items:
                results.append(
                    (owner,) if callee.name in _SAME_ITEMS else (*owner.values, *UNKNOWN)
                )
            else:
                results += (self._call(each, call, frame) for each in methods[:_MOST_VALUES])
        return _union(results)

    def _call(self, callee: Value, call: Invoke, frame: Frame) -> Values:
        if type(callee) is Function:
            found = self.returned(callee, self.arguments(call, frame))
            if type(callee.receiver) is Rows and found == UNKNOWN:
                return (callee.receiver,)
            return found
        if type(callee) is Class:
            return (self.instance_of(callee),)
        if (
            type(callee) is Instance
            and type(own := self.attribute(callee, "__call__")[0]) is Function
        ):
            return self._call(own, call, frame)
        if found := self._passed_through(call, frame) or self.orm.after_function(call, frame):
            return found
        if type(callee) is not Route:
            return UNKNOWN
        text, job = f"{callee.text}()", callee.job
        if not _FOLLOWED.match(text):
            return (Route(text, job),)
        if job is None and _is_job(text):
            given = self.value(call.argument(0), frame)[0]
            job = given.scope if type(given) is Function or type(given) is Instance else None
        return (Route(text, job, (*callee.calls, (call, frame))),)

    def _passed_through(self, call: Invoke, frame: Frame) -> Values:
        """For the standard functions whose result is made of their arguments."""
        name, first = call.name, call.argument(0)
        if name == "partial":
            given = self.arguments(call, frame)
            given = Arguments(given.positional[1:], given.keywords, given.complete)
            return tuple(
                replace(each, given=given) if type(each) is Function else each
                for each in self.value(first, frame)
            )
        if name in _SAME_CALLABLE or called_name(call.callee) == "wraps" != name:
            return self.value(first, frame)
        if name in _SAME_ITEMS and first:
            return self.value(first, frame)
        if name == "cast":
            return _union((self.value(call.argument(1), frame), self._typed(first, frame)))
        if name in ("import_module", "import_string") and (path := self._text(first, frame)):
            is_module = name == "import_module"
            return self._imported(Imported(path), "") if is_module else self.dotted(path)
        if name == "import_string" and type(first) is Attribute and first.owner == "settings":
            return self._named_by_setting(first.name)
        if call.callee == "getattr":
            key = literal(self.value(call.argument(1), frame))
            return self._by_name(first, str(key.value), frame) if key else UNKNOWN
        if call.callee == "type":
            found = self.value(first, frame)
            return _union(
                (Class(v.scope, v.exact),) if type(v) is Instance else UNKNOWN for v in found
            )
        return UNKNOWN if call.callee in ("next", "enumerate", "zip") else ()

    def _named_by_setting(self, key: str) -> Values:
        """Each deployment chooses its own, so the project's choice is a guess."""
        modules = (each.module for each in self.codebase.outlines.values())
        names = (value for module in modules for value in module.bindings.get(key, ()))
        paths = {each.value for each in names if type(each) is Constant}
        found = (v for path in sorted(map(str, paths)) if "." in path for v in self.dotted(path))
        return _union([[replace(v, guessed=True) if type(v) is Function else v for v in found]])

    def _text(self, expression: Expression, frame: Frame) -> str:
        """An absolute dotted name, if that is the only thing that the expression can be."""
        found = literal(self.value(expression, frame))
        text = found.value if found and isinstance(found.value, str) else ""
        return text if all(map(str.isidentifier, text.split("."))) else ""

    def _by_name(self, owner: Expression, name: str, frame: Frame) -> Values:
        """`getattr(plugin, name)`. With an unknown object, it may be any method of that name."""
        if self.value(owner, frame) != UNKNOWN:
            return self.value(Attribute(owner, name), frame)
        owners = (method.owner for method in self.classes.methods.get(name, ()))
        found = [Instance(each, exact=False, guessed=True) for each in owners if each]
        return (
            _union(self.attribute(each, name)[:1] for each in found)
            if len(found) < _MOST_VALUES
            else UNKNOWN
        )

    def returned(self, function: Function, arguments: Arguments) -> Values:
        scope = function.scope
        if scope.has_decorator(*CONTEXT_MANAGERS):
            return (replace(function, given=arguments),)
        if not scope.results:
            return UNKNOWN
        results = self._results(self.enter(function, arguments))
        return (Items(results),) if scope.is_generator else results

    def _results(self, frame: Frame) -> Values:
        if "return" not in frame.variables:
            frame.variables["return"] = UNKNOWN
            found = _union(self.value(each, frame) for each in frame.scope.results[-_MOST_VALUES:])
            # It may also end with no `return`.
            unsure = any(type(each) is Constant for each in found)
            frame.variables["return"] = _union((found, UNKNOWN)) if unsure else found
        return frame.variables["return"]

    def arguments(self, call: Invoke, frame: Frame) -> Arguments:
        keywords: list[tuple[str, Values]] = []
        complete = True
        for name, expression in call.keywords:
            values = self.value(expression, frame)
            if name[0] != "*":
                keywords.append((name, values))
            elif len(values) == 1 and type(spread := values[0]) is Arguments:
                keywords += spread.keywords
                complete &= spread.complete
            else:
                complete = False
        positional = tuple([self.value(each, frame) for each in call.arguments])
        return Arguments(positional, tuple(keywords), complete)

    def enter(
        self, function: Function, arguments: Arguments, *, reacts_to_a_write: bool = False
    ) -> Frame:
        """The frame for a call. Calls that show the same about the parameters share one."""
        scope, given = function.scope, function.given or Arguments()
        positional = (*given.positional, *arguments.positional)
        if function.receiver:
            positional = ((function.receiver,), *positional)
        keywords = dict((*given.keywords, *arguments.keywords))
        complete, readings = given.complete and arguments.complete, self._readings[scope]
        bound: dict[str, Values] = {}
        for index, parameter in enumerate(scope.parameters):
            if index == 0 and function.receiver:
                bound[parameter.name] = positional[0]
                continue
            values = keywords.pop(parameter.name, None)
            if parameter.positional and index < len(positional):
                values = positional[index]
            elif values is None and type(default := parameter.default) is Constant:
                if complete:
                    values = (default,)
                elif type(default.value) is bool and arguments is not OPEN_CALL:
                    values = (default, Special.UNSAID)
            if values and (kept := self._telling(values, readings)):
                bound[parameter.name] = kept
        if scope.other_keywords:
            rest = ((name, self._telling(values, readings)) for name, values in keywords.items())
            if others := tuple((name, values) for name, values in rest if values):
                bound[scope.other_keywords] = (Arguments((), others, complete=False),)
        if not (bound or function.outer or reacts_to_a_write):
            return self.frame_of(scope)
        key = (scope, function.outer, reacts_to_a_write, *bound.items())
        if (frame := self._frames.get(key)) is None:
            outer = function.outer or self.frame_of(_enclosing(scope))
            depth = max([outer.depth, *(_depth(v) for values in bound.values() for v in values)])
            frame = self._frames[key] = Frame(scope, outer, bound, depth, reacts_to_a_write)
            self._readings[scope] += 1
        return frame

    def _telling(self, values: Values, readings: int) -> Values:
        """The values, if they can decide a condition or a call. Otherwise nothing."""
        if values is UNKNOWN:
            return ()
        if readings < _READINGS_WITH_CALLABLES and self.names_a_method(values[0]):
            return values
        if len(values) == 1:
            return values if _tells(values[0], readings) else ()
        kept = tuple(each if _tells(each, readings) else Special.UNKNOWN for each in values)
        if all(each is Special.UNKNOWN for each in kept):
            return ()
        return _union((kept,))

    def names_a_method(self, value: Value) -> bool:
        """Such a string may be on its way to `getattr`."""
        return type(value) is Constant and value.value in self.classes.methods


def _tells(value: Value, readings: int) -> bool:
    if type(value) is Constant:
        if isinstance(value.value, str):
            return readings < _READINGS_WITH_OBJECTS and value.value.isidentifier()
        return readings < _READINGS_WITH_FLAGS and (
            value.value is None or type(value.value) is bool
        )
    if type(value) is Route:
        if readings >= _READINGS_WITH_CALLABLES or not _FOLLOWED.match(value.text):
            return False
        return value.is_short and _depth(value) <= _DEEPEST_CLOSURE
    if type(value) is Function:
        return _depth(value) <= _DEEPEST_CLOSURE and readings < _READINGS_WITH_CALLABLES
    if type(value) is Items:
        items = () if value.keys else value.values
        return any(type(each) is not Items and _tells(each, readings) for each in items)
    if type(value) is Instance or type(value) is Class or type(value) is Rows:
        return readings < _READINGS_WITH_OBJECTS
    return value is Special.PLACEHOLDER or value is Special.UNSAID


def _depth(value: Value) -> int:
    """It bounds a function that calls itself with a closure over its own argument."""
    if type(value) is Function:
        given = value.given or Arguments()
        inner = (
            v for values in (*given.positional, *dict(given.keywords).values()) for v in values
        )
        return 1 + max([value.outer.depth if value.outer else 0, *map(_depth, inner)])
    if type(value) is Route:
        return 1 + max((frame.depth for _, frame in value.calls), default=0)
    return 1 + max(map(_depth, value.values)) if type(value) is Items else 0


def _union(groups: Iterable[Iterable[Value]]) -> Values:
    values: list[Value] = []
    for group in groups:
        values += group
    if len(values) > 1:
        values = list(dict.fromkeys(values))
        if len(values) > _MOST_VALUES:
            values = [*values[:_MOST_VALUES], *UNKNOWN]
    return tuple(values) or UNKNOWN


def _items(container: Value) -> Values:
    if type(container) is Items:
        return container.values
    if type(container) is Rows:
        return (Instance(container.model, new=False),)
    if type(container) is Route and container.text.endswith(".tasks"):
        return (container.step("[]"),)
    # The first of a pair such as `order, created`, or a generic class with its arguments.
    if type(container) is Instance:
        return (replace(container, guessed=True), *UNKNOWN)
    return (container, *UNKNOWN) if type(container) is Class else UNKNOWN


def _looked_up(container: Value, key: Values) -> Values:
    """With a key that is not known, to take any one of a table's functions is a guess."""
    if type(container) is not Items or not container.keys:
        return _items(container)
    if literal(key) and all(literal(each) for each, _ in container.keys):
        return _union(values for each, values in container.keys if each == key)
    found = (value for _, values in container.keys for value in values)
    return tuple(replace(v, guessed=True) if type(v) is Function else v for v in found)


def _narrowed(owner: Class | Instance, subclass: Scope) -> Class | Instance:
    if type(owner) is Instance:
        return replace(owner, scope=subclass, declared=False)
    return replace(owner, scope=subclass)


def _is_job(route: str) -> bool:
    return bool(_QUEUE.match(route) and _MAKES_A_JOB.search(route))


def _is_signature(value: Value) -> bool:
    return type(value) is Route and bool(_SIGNATURE.fullmatch(value.text))


def _is_super(expression: Expression) -> bool:
    return type(expression) is Invoke and expression.callee == "super"


def _outwards(scope: Scope | None) -> Iterator[Scope]:
    while scope:
        yield scope
        scope = scope.parent


def _enclosing(scope: Scope) -> Scope:
    """Where its names are looked up next. A method does not see its class's names."""
    return next(each for each in _outwards(scope.parent) if not each.is_class)


def _method_around(frame: Frame) -> Scope | None:
    return next((each for each in _outwards(frame.scope) if each.owner and each.parameters), None)
