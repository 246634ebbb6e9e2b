"""What the scan keeps of a file. Syntax trees of a whole project would take ten times the memory.

An expression is kept only so far as it can say what a value is. A body is a list of steps, in
which each call stands by itself, in the order of evaluation: `a(b())` is the steps `b()`, `a(...)`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple, final

from racekit.rule.project import Place

STARTS_A_TASK = ("create_task", "ensure_future")


@final
@dataclass(slots=True, eq=False)
class Attribute:
    owner: Expression
    name: str


@final
@dataclass(slots=True, eq=False)
class Invoke:
    callee: Expression
    arguments: Sequence[Expression]
    """Up to the first `*`."""
    keywords: Sequence[tuple[str, Expression]]
    """`*values` and `**values` are under the names "*" and "**"."""
    line: int
    end_line: int
    end_column: int
    stands_alone: bool = False
    """Its result is not used, so it is there for what it does."""
    name: str = field(init=False)
    """The last name of what it calls."""

    def __post_init__(self) -> None:
        self.name = last_name(self.callee)

    def argument(self, position: int, *names: str) -> Expression:
        if position < len(self.arguments):
            return self.arguments[position]
        return self.keyword(*names)

    def keyword(self, *names: str) -> Expression:
        return next((value for name, value in self.keywords if name in names), None)


class Constant(NamedTuple):
    value: object


@final
@dataclass(slots=True, eq=False)
class Item:
    """`container[key]`. With no key, any of its items, as a loop or an unpacking takes them."""

    container: Expression
    key: Expression = None


@final
@dataclass(slots=True, eq=False)
class Operation:
    operator: str
    """`and`, `or`, `not`, `if` (a test and two results), `==`, `in`, `[]` (a collection),
    `{}` (keys and values in turn), or `+` for any other."""
    operands: Sequence[Expression]


class Imported(NamedTuple):
    module: str
    level: int = 0
    name: str | None = None
    top_only: bool = False
    """`import a.b` binds `a`."""


@final
@dataclass(slots=True, eq=False)
class Typed:
    annotation: Expression


@final
@dataclass(slots=True, eq=False)
class Entered:
    """What `with manager as name` binds."""

    manager: Expression


@final
@dataclass(slots=True, eq=False)
class Store:
    """`owner.name = value`"""

    owner: Expression
    name: str
    value: Expression
    line: int


@final
@dataclass(slots=True, eq=False)
class Branch:
    test: Expression
    body: Sequence[Step]
    otherwise: Sequence[Step]


@final
@dataclass(slots=True, eq=False)
class With:
    manager: Expression
    body: Sequence[Step]
    line: int


@final
@dataclass(slots=True, eq=False)
class Loop:
    body: Sequence[Step]


@final
@dataclass(slots=True, eq=False)
class Try:
    body: Sequence[Step]
    handlers: Sequence[Sequence[Step]]
    otherwise: Sequence[Step]
    final: Sequence[Step]


class Jump(Enum):
    RETURN = auto()
    RAISE = auto()
    BREAK = auto()
    """Or `continue`."""
    YIELD = auto()


class Parameter(NamedTuple):
    name: str
    default: Expression
    annotation: Expression
    positional: bool


@final
@dataclass(slots=True, eq=False)
class Scope:
    """A module, a class, a function or a lambda."""

    file: str
    name: str = ""
    line: int = 1
    parent: Scope | None = None
    is_class: bool = False
    is_async: bool = False
    parameters: Sequence[Parameter] = ()
    parameter_names: Sequence[str] = ()
    other_keywords: str = ""
    """The name of its `**` parameter."""
    decorators: Sequence[tuple[Expression, int]] = ()
    """Each with its line, outermost first."""
    bases: Sequence[Expression] = ()
    bindings: dict[str, list[Expression]] = field(default_factory=dict)
    """All that is assigned to each name, in whatever order."""
    body: Sequence[Step] = ()
    results: Sequence[Expression] = ()
    """What it returns or yields, and its annotation."""
    is_generator: bool = False
    loop_variables: Sequence[str] = ()
    """The variables that it shares with a loop around it, and that change from turn to turn."""
    qualified_name: str = field(init=False)
    """As the guard names it: a lambda goes by the function around it."""

    def __post_init__(self) -> None:
        outer = self.parent.qualified_name if self.parent else ""
        self.qualified_name = ".".join(filter(None, (outer, self.name)))

    @property
    def is_function(self) -> bool:
        return self.parent is not None and not self.is_class

    @property
    def owner(self) -> Scope | None:
        """The class, for a method."""
        return self.parent if self.parent and self.parent.is_class and self.is_function else None

    def place(self, line: int) -> Place:
        return Place(self.file, line, self.qualified_name or "<module>")

    def has_decorator(self, *names: str) -> bool:
        return any(called_name(decorator) in names for decorator, _ in self.decorators)


Expression = (
    str
    | Attribute
    | Invoke
    | Constant
    | Item
    | Operation
    | Scope
    | Imported
    | Typed
    | Entered
    | None
)
"""A string is a variable, and None is anything that the scan does not follow."""

Step = Invoke | Store | Branch | With | Loop | Try | Jump


@final
@dataclass(slots=True, eq=False)
class Outline:
    """One file."""

    module: Scope
    scopes: list[Scope] = field(default_factory=list)
    imports: set[str] = field(default_factory=set)
    """Top-level packages."""
    settings: list[tuple[str, Expression]] = field(default_factory=list)
    """What its dictionaries and assignments give for the keys that the scan asked about."""
    stashes: dict[str, list[tuple[Expression, Scope]]] = field(default_factory=dict)
    """Callbacks that are appended to a list, by the list's name or key."""
    registries: dict[str, set[str]] = field(default_factory=dict)
    """By a container's name, the functions that put their argument in it, as a decorator may."""
    wiring: list[tuple[Invoke | Store, Scope]] = field(default_factory=list)
    """The calls and assignments that set things up for the whole project, such as `connect`."""


def last_name(expression: Expression) -> str:
    if type(expression) is Attribute:
        return expression.name
    return expression if type(expression) is str else ""


def called_name(expression: Expression) -> str:
    """`task` for both `app.task` and `app.task(...)`."""
    return last_name(expression.callee if type(expression) is Invoke else expression)


def spelling(expression: Expression) -> str:
    """A chain of attributes and calls, without arguments: `Order.objects.filter().update`."""
    match expression:
        case str():
            return expression
        case Attribute():
            return f"{spelling(expression.owner)}.{expression.name}"
        case Invoke():
            return f"{spelling(expression.callee)}()"
        case Item():
            return f"{spelling(expression.container)}[]"
    return "?"


def parts(expression: Expression) -> Iterator[Expression]:
    """The expression, and all those within it."""
    waiting = [expression]
    while waiting:
        yield (part := waiting.pop())
        match part:
            case Attribute():
                waiting.append(part.owner)
            case Invoke():
                waiting += [value for _, value in reversed(part.keywords)]
                waiting += [*reversed(part.arguments), part.callee]
            case Item():
                waiting += part.key, part.container
            case Operation():
                waiting += reversed(part.operands)


def steps_in(body: Sequence[Step]) -> Iterator[Step]:
    """Every step, at any depth and in no order."""
    waiting = list(body)
    while waiting:
        yield (step := waiting.pop())
        match step:
            case Branch():
                waiting += (*step.body, *step.otherwise)
            case With() | Loop():
                waiting += step.body
            case Try():
                for block in (step.body, *step.handlers, step.otherwise, step.final):
                    waiting += block
