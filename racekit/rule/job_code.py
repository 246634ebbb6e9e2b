"""What a job's own code shows about the rows that it needs, read without running it.

It follows calls through the project only, and by name. So "yes" is good evidence, and "no" is
weaker: the job may reach a table through a relation or a library.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from racekit.probes.publications import Publication
from racekit.rule.project import Project

_MOST_FUNCTIONS = 200
# How RQ, Celery, Dramatiq, arq and django.tasks give a running job its own id.
_OWN_ID = ({"get_current_job"}, {"request", "id"}, {"CurrentMessage"}, {"job_id"}, {"task_result"})


class JobCode:
    def __init__(self, publication: Publication, project: Project) -> None:
        self._project = project
        self.names: set[str] = set()
        """Every global, attribute and string that it spells out."""
        self.models: set[type] = set()
        jobs = publication.parts or [publication]
        bodies = [_plain_function(job.function) for job in jobs]
        self.is_known = all(bodies)
        """Whether this process has the body of each job in the publication."""
        waiting, seen = list(filter(None, bodies)), set[FunctionType]()
        while waiting and len(seen) < _MOST_FUNCTIONS:
            if (function := waiting.pop()) not in seen:
                seen.add(function)
                waiting += self._read(function)

    @property
    def reads_its_own_id(self) -> bool:
        return any(spelling <= self.names for spelling in _OWN_ID)

    def names_column(self, column: str) -> bool:
        """As an attribute, as a keyword such as `task_id__in`, or in a string of SQL."""
        word = re.compile(rf"\b{re.escape(column)}(\b|__)")
        return any(map(word.search, self.names))

    def uses(self, table: str | None) -> bool:
        """By its model, or by its name in a string of SQL."""
        if not table:
            return False
        if table in map(_table_of, self.models):
            return True
        in_sql = re.compile(rf"\b(from|join|into|update)\s+\W?{re.escape(table)}\b", re.IGNORECASE)
        # A model that is imported inside the function shows only its class name.
        bare = table.replace("_", "").lower()
        return any(
            in_sql.search(name) or (name[:1].isupper() and _is_plural_or_same(bare, name.lower()))
            for name in self.names
        )

    def _read(self, function: FunctionType) -> Iterator[FunctionType]:
        """Note its names and models, and give the project's functions that it may call."""
        names = set(_names_in(function.__code__))
        self.names |= names
        values = [function.__globals__[name] for name in names & function.__globals__.keys()]
        for value in values[:]:
            # `isinstance` would evaluate a lazy object.
            if issubclass(type(value), ModuleType | type):
                values += [vars(value)[name] for name in names & vars(value).keys()]
        for value in values:
            if issubclass(type(value), type) and _table_of(value):
                self.models.add(value)
            elif (callee := _plain_function(value)) and self._project.owns(callee.__code__):
                yield callee


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
        elif isinstance(constant, str):
            yield constant
        elif isinstance(constant, tuple):
            # The names of a call's keyword arguments.
            yield from (each for each in constant if isinstance(each, str))


def _plain_function(value: Any) -> FunctionType | None:
    if type(value).__name__ in ("method", "classmethod", "staticmethod"):
        value = value.__func__
    value = inspect.unwrap(value) if type(value) is FunctionType else None
    return value if type(value) is FunctionType else None


def _table_of(model: type) -> str | None:
    """For a model of Django's or SQLAlchemy's."""
    own = vars(model)
    name = getattr(own.get("_meta"), "db_table", None) or getattr(
        own.get("__table__"), "name", None
    )
    return name if isinstance(name, str) else None


def _is_plural_or_same(table: str, model: str) -> bool:
    return len(model) > 2 and table.endswith((model, f"{model}s", f"{model}es"))
