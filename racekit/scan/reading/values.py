"""What an expression may stand for. Each has a tuple of these, one for each possibility.

Values are never changed. They are not frozen only because that doubles the cost of making one.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import final

from racekit.scan.reading.codebase import ModulePath
from racekit.scan.reading.outline import Constant, Invoke, Scope


class Special(Enum):
    UNKNOWN = auto()
    PLACEHOLDER = auto()
    """A callable that is handed to a decorator or a wrapper, to see where that runs it."""
    UNSAID = auto()
    """Beside a flag's default: a `*` or `**` may hide another value, and most likely does not."""

    # An enum's own hash is written in Python, and this one is taken millions of times.
    __hash__ = object.__hash__


@final
@dataclass(unsafe_hash=True, slots=True)
class Module:
    path: ModulePath


@final
@dataclass(unsafe_hash=True, slots=True)
class Route:
    """Something of a library's, by the way from its import: `celery.Celery().task()().delay`."""

    text: str
    job: Scope | None = None
    """The project's function or class that a queue library made it from."""
    calls: tuple[tuple[Invoke, Frame], ...] = ()
    """The calls on that way, which hold its options and tell one object from another."""

    @property
    def is_short(self) -> bool:
        """A function that calls itself with a part of its argument would make it grow for ever."""
        return len(self.text) < 200 and len(self.calls) < 8

    def step(self, text: str) -> Route:
        return Route(self.text + text, self.job, self.calls)


@final
@dataclass(unsafe_hash=True, slots=True)
class Class:
    scope: Scope
    exact: bool = True
    """Otherwise it may be a subclass."""


@final
@dataclass(unsafe_hash=True, slots=True)
class Instance:
    scope: Scope
    exact: bool = True
    guessed: bool = False
    """Only the variable's name says that it has this class."""
    new: bool | None = None
    """Whether a model's `save` would insert it."""
    changed: frozenset[str] | None = None
    """The fields that are being saved."""
    declared: bool = False
    """An annotation gives its class, which says nothing of the subclasses that get here."""


@final
@dataclass(unsafe_hash=True, slots=True)
class Rows:
    """A manager, a queryset or a query."""

    model: Scope
    managers: tuple[Scope, ...] = ()
    alias: str | None = None
    """If `using` has named one."""
    many_to_many: str = ""
    """The field, if it is that of a many-to-many relation."""


@final
@dataclass(unsafe_hash=True, slots=True)
class Function:
    scope: Scope
    outer: Frame | None = None
    """The frame that it closes over, if it is inside another function."""
    receiver: Class | Instance | Rows | None = None
    guessed: bool = False
    given: Arguments | None = None
    """What `partial` has bound."""
    unsure_override: bool = False
    """It is a subclass's, and nothing shows that the object is of that subclass."""


@final
@dataclass(unsafe_hash=True, slots=True)
class Items:
    """A collection, by what its items may be."""

    values: Values
    keys: tuple[tuple[Values, Values], ...] = ()
    """For a dictionary, each key with its value."""


@final
@dataclass(unsafe_hash=True, slots=True)
class Arguments:
    """Those of a call, and also the value of a `**` parameter."""

    positional: tuple[Values, ...] = ()
    keywords: tuple[tuple[str, Values], ...] = ()
    complete: bool = True
    """No `*` or `**` hides others, so a parameter that is left out has its default."""


Value = Special | Constant | Module | Route | Class | Instance | Rows | Function | Items | Arguments
Values = tuple[Value, ...]

UNKNOWN: Values = (Special.UNKNOWN,)
OPEN_CALL = Arguments(complete=False)
"""The arguments of a call that a library makes."""


@final
@dataclass(slots=True, eq=False)
class Frame:
    """A scope, with what one kind of call has shown about its parameters."""

    scope: Scope
    outer: Frame | None
    bound: dict[str, Values] = field(default_factory=dict)
    depth: int = 0
    """How many closures deep its values go."""
    reacts_to_a_write: bool = False
    """It is a receiver or a model's `save`, which runs for every write and picks out some."""
    variables: dict[str | Invoke, Values] = field(default_factory=dict)
    """Those that have been worked out, and the results of its calls."""


def literal(values: Values) -> Constant | None:
    """The constant, if that is the only possibility."""
    return values[0] if len(values) == 1 and type(values[0]) is Constant else None
