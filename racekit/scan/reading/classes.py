"""The project's classes: their ancestors and descendants, and which of them are models."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

from racekit.scan.reading.outline import Invoke, Scope, spelling
from racekit.scan.reading.values import Route

_DJANGO_MODEL = re.compile(r"(Model|Abstract(Base)?User|\.Page|MP_Node|models\.\w+)$")
_OTHER_MODEL = re.compile(r"pydantic|sqlalchemy|sqlmodel|\.(\w*(Manager|QuerySet|Field|Choices))$")
_MAPPED_BASE = re.compile(r"sqlalchemy.*(Model|Base|declarative_base\(\))$|sqlmodel")
_DJANGO_FIELD = re.compile(r"(.*\.)?models\.(\w+Field|ForeignKey)")
_COLUMN = re.compile(r"(.*\.)?(Column|mapped_column)")
_MOST_ANCESTORS = 100

Ancestor = Scope | Route


class Classes:
    def __init__(
        self, scopes: Iterable[Scope], bases_of: Callable[[Scope], Sequence[Ancestor]]
    ) -> None:
        self.all = [scope for scope in scopes if scope.is_class]
        self._bases_of = bases_of
        self._ancestors: dict[Scope, Sequence[Ancestor]] = {}
        self._members: dict[Scope, frozenset[str]] = {}
        self._kinds: dict[Scope, tuple[bool, bool]] = {}
        self.named: dict[str, list[Scope]] = defaultdict(list)
        """By their names in lower case."""
        for scope in self.all:
            self.named[scope.name.lower()].append(scope)
        self._subclasses: dict[Scope, list[Scope]] = defaultdict(list)

    def link(self) -> None:
        """Until this is called, no class has descendants."""
        subclasses = defaultdict(list)
        for scope in self.all:
            for ancestor in self.ancestors(scope)[1:]:
                if type(ancestor) is Scope:
                    subclasses[ancestor].append(scope)
        for found in subclasses.values():
            found.sort(key=lambda scope: len(self.ancestors(scope)))
        self._subclasses = subclasses

    def ancestors(self, scope: Scope) -> Sequence[Ancestor]:
        """The class, and then the others in the order in which Python looks at them."""
        if scope not in self._ancestors:
            self._ancestors[scope] = (scope,)
            found: list[Ancestor] = [scope]
            for base in self._bases_of(scope):
                found += self.ancestors(base) if type(base) is Scope else [base]
            # A shared ancestor comes after all of its heirs.
            once = [scope, *reversed(dict.fromkeys(a for a in reversed(found) if a is not scope))]
            self._ancestors[scope] = once[:_MOST_ANCESTORS]
        return self._ancestors[scope]

    def descendants(self, scope: Scope) -> Sequence[Scope]:
        """The nearest first."""
        return self._subclasses.get(scope, ())

    def library_bases(self, scope: Scope) -> Iterator[str]:
        return (each.text for each in self.ancestors(scope) if type(each) is Route)

    def home_of(self, scope: Scope, name: str, after: Scope | None = None) -> Scope | None:
        """The class that gives this one an attribute. `after` is for `super()`."""
        ancestors = self.ancestors(scope)
        start = ancestors.index(after) + 1 if after in ancestors else 0
        for each in ancestors[start:]:
            if type(each) is Scope and (name in each.bindings or f".{name}" in each.bindings):
                return each
        return None

    def members(self, scope: Scope) -> frozenset[str]:
        """The names that the project's own classes give it."""
        if scope not in self._members:
            own = (each for each in self.ancestors(scope) if type(each) is Scope)
            self._members[scope] = frozenset(name for each in own for name in each.bindings)
        return self._members[scope]

    def is_model(self, scope: Scope) -> bool:
        """Of Django's, or of an ORM that saves in the same way."""
        return self._kind(scope)[0]

    def has_own_rows(self, scope: Scope) -> bool:
        """Whether it is a model of Django's that is not abstract."""
        metas = [each for each in scope.bindings.get("Meta", ()) if type(each) is Scope]
        return self.is_model(scope) and not any("abstract" in meta.bindings for meta in metas)

    def is_mapped(self, scope: Scope) -> bool:
        """By SQLAlchemy, so that to set an attribute is to write."""
        return self._kind(scope)[1]

    def _kind(self, scope: Scope) -> tuple[bool, bool]:
        if scope not in self._kinds:
            own = [each for each in self.ancestors(scope) if type(each) is Scope]
            bases = list(self.library_bases(scope))
            values = (
                value for each in own for values in each.bindings.values() for value in values
            )
            fields = {spelling(value.callee) for value in values if type(value) is Invoke}
            mapped = (
                any("__tablename__" in each.bindings for each in own)
                or any(map(_MAPPED_BASE.search, bases))
                or any(map(_COLUMN.fullmatch, fields))
            ) and not any("tables" in base for base in bases)
            model = any(_DJANGO_MODEL.search(b) and not _OTHER_MODEL.search(b) for b in bases)
            self._kinds[scope] = (
                not mapped and (model or any(map(_DJANGO_FIELD.fullmatch, fields))),
                mapped,
            )
        return self._kinds[scope]

    def model_named(self, name: str) -> Scope | None:
        """For `Order`, `order` or `shop.Order`, if just one model fits."""
        label, _, name = name.rpartition(".")
        named = self.named.get(name.replace("_", "").lower(), ())
        models = [each for each in named if any(self._kind(each))]
        if len(models) > 1:
            models = [each for each in models if label in each.file.split("/")]
        return models[0] if len(models) == 1 else None

    @cached_property
    def user_model(self) -> Scope | None:
        users = [
            scope
            for scope in self.all
            if not self.descendants(scope)
            and any(re.search("Abstract(Base)?User$", base) for base in self.library_bases(scope))
        ]
        return users[0] if len(users) == 1 else None

    @cached_property
    def methods(self) -> dict[str, list[Scope]]:
        """By name. Those that are only declared, for subclasses to fill in, are left out."""
        found = defaultdict(list)
        for scope in self.all:
            for name, values in scope.bindings.items():
                for value in values:
                    if type(value) is Scope and value.name == name and not _is_stub(value):
                        found[name].append(value)
        return found


def _is_stub(method: Scope) -> bool:
    return method.is_class or all(
        type(step) is Invoke and step.name == "NotImplementedError" for step in method.body[:1]
    )
