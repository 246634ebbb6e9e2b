"""Says whether a call enqueues, which job, and whether its library or task class defers it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from typing import NamedTuple

from racekit.libraries.base import AT_ONCE, WITH_THE_COMMIT, SourceEnqueue, Timing
from racekit.rule.settings import Settings
from racekit.scan.flow.conditions import always_runs
from racekit.scan.reading.codebase import SOURCES
from racekit.scan.reading.outline import (
    Attribute,
    Constant,
    Expression,
    Invoke,
    Scope,
    Store,
    parts,
    spelling,
)
from racekit.scan.reading.resolver import Resolver
from racekit.scan.reading.values import (
    Class,
    Frame,
    Function,
    Route,
    Value,
    Values,
    literal,
)
from racekit.scan.results import ANY

_WATCHED = {
    "mail": r"django\.core\.mail\.(\w+\.)*(send_(mass_)?mail|mail_\w+|Email\w+\(\)\.send)"
    r"|smtplib\.\w+\(\)\.send(mail|_message)",
    "http": r"(requests|httpx|aiohttp)\.(\w*(Session|Client)\(\)\.)?(get|post|put|patch|delete"
    r"|request)|urllib\.request\.urlopen",
    "cache": r"django\.core\.cache\.cache(s\[\])?\.((set|delete)(_many|_pattern)?|clear)",
}
_SOUNDS_LIKE_A_JOB = re.compile(
    r"task|job|sig|chain|chord|flow|celery|queue|producer|redis|exchange"
)
_NAMES_A_JOB = ("func", "f", "name", "task", "topic", "routing_key", "queue")
# Task classes of other packages that hold a job until the commit, or until the request has ended.
_DEFERRING_PACKAGES = re.compile(r"post_request_task|\w*transaction\w*\.")
_JOB_METHODS = ("delay", "apply_async", "send", "enqueue")
_CELERY = "Celery"


class Publisher(NamedTuple):
    library: str
    job: str
    timing: Timing = AT_ONCE
    guessed: bool = False


class Publishers:
    def __init__(
        self, resolver: Resolver, settings: Settings, defers: Callable[[Function], bool]
    ) -> None:
        self._resolver, self._codebase, self._defers = resolver, resolver.codebase, defers
        patterns = {
            name: "|".join(filter(None, (*source.enqueues, source.callable_jobs)))
            for name, source in SOURCES.items()
        }
        patterns |= {category: _WATCHED[category] for category in settings.watch}
        self._named: dict[Scope, str] = {}
        for name in settings.enqueue:
            for value in resolver.dotted(name):
                if type(value) is Function:
                    self._named[value.scope] = name
                elif type(value) is Route:
                    patterns[name] = re.escape(value.text).replace(r"\.", r"(\(\))?\.")
        self._routes = {name: re.compile(each) for name, each in patterns.items() if each}
        self._library_of = cache(self._match)
        imported = {name.removeprefix("django_") for name in self._codebase.imports}
        self._in_use = {name: each for name, each in SOURCES.items() if each.word in imported}
        # A client may come from another package, so that the project never imports its library.
        self._unmistakable = {
            method: name
            for name, each in (*SOURCES.items(), *self._in_use.items())
            for method in each.unmistakable
        }
        self._worth_a_guess = cache(self._may_be_an_enqueue)

    def is_named(self, function: Scope) -> bool:
        return function in self._named

    def _may_be_an_enqueue(self, method: str) -> bool:
        """Most calls are ruled out by their name, which is far quicker than any pattern."""
        if method in _JOB_METHODS or method in self._unmistakable:
            return True
        return any(
            method in each.telltale_keywords
            or any(word in method for word in re.findall(r"[a-z_]{4,}", each.looks_like))
            for each in self._in_use.values()
        )

    def _match(self, route: str) -> str | None:
        return next((name for name, each in self._routes.items() if each.fullmatch(route)), None)

    def enqueues(self, route: Route) -> bool:
        return bool(self._library_of(route.text))

    def known(self, callee: Value, call: Invoke, frame: Frame) -> Publisher | None:
        """For a callee whose origin the source shows."""
        if type(callee) is Function and callee.scope in self._named:
            return Publisher(self._named[callee.scope], self._job(None, call, frame))
        if type(callee) is not Route or not (library := self._library_of(callee.text)):
            return None
        if library in _WATCHED:
            return Publisher(library, ANY)
        return Publisher(
            library, self._job(callee, call, frame), self._timing(library, callee, call)
        )

    def guess(self, owners: Values, call: Invoke, frame: Frame) -> Publisher | None:
        """For a method of an object whose origin the source does not show."""
        if not self._worth_a_guess(name := call.name):
            return None
        if any(type(each) is Route and each.text.startswith("multiprocessing") for each in owners):
            return None
        # A plain function has no such method, so its decorator has made it a job.
        function = next(
            (v.scope for v in owners if type(v) is Function and v.scope.decorators), None
        )
        route = Route(f"?.{name}", function)
        by_keyword = (
            library
            for library, source in self._in_use.items()
            if any(key in source.telltale_keywords.get(name, ()) for key, _ in call.keywords)
        )
        unshown = f"The source does not show that {spelling(call.callee)} enqueues."
        if library := self._unmistakable.get(name) or next(by_keyword, None):
            job, timing = self._job(route, call, frame), self._timing(library, route, call)
            if library in self._in_use:
                return Publisher(library, job, timing)
            if call.arguments:
                return Publisher(library, job, timing._replace(doubt=unshown), guessed=True)
        text = spelling(call.callee).lower()
        for library, source in self._in_use.items():
            if source.looks_like and re.search(source.looks_like, text):
                timing = self._timing(library, route, call)
                origins = " ".join(each.text for each in owners if type(each) is Route)
                is_plain = all(type(each) is Function for each in owners)
                if not function and (
                    is_plain or not _SOUNDS_LIKE_A_JOB.search(f"{text} {origins}")
                ):
                    timing = timing._replace(doubt=unshown)
                return Publisher(
                    library, self._job(route, call, frame), timing, guessed=not function
                )
        if function and name in _JOB_METHODS:
            return Publisher("a task queue", self._codebase.dotted_name(function))
        return None

    def _job(self, route: Route | None, call: Invoke, frame: Frame) -> str:
        if route and route.job:
            # The guard goes by the name that the job is registered under.
            names = (
                made.keyword("name", "actor_name", "task_name")
                for made, _ in route.calls[-2:]
                if made.name.endswith(("task", "actor"))
            )
            if name := next((each for each in names if type(each) is Constant), None):
                return str(name.value)
            return self._codebase.dotted_name(route.job)
        given = [(call.argument(index, *_NAMES_A_JOB), frame) for index in range(2)]
        if route and not re.search(r"\.(delay|apply_async|run)|\(\)$", route.text):
            for expression, home in given:
                for value in self._resolver.value(expression, home):
                    if type(value) is Constant and isinstance(value.value, str) and value.value:
                        return value.value
                    if type(value) is Function:
                        return self._codebase.dotted_name(value.scope)
        elif route:
            # A chain or a group goes by its first job, not by what that is given.
            given = list(route.calls)
        elif first := literal(self._resolver.value(*given[0])):
            return str(first.value)
        for expression, home in given:
            for part in parts(expression):
                for value in (
                    self._resolver.value(part, home) if type(part) in (str, Attribute) else ()
                ):
                    job = value.job if type(value) is Route else None
                    if job or (not route and type(value) is Function and (job := value.scope)):
                        return self._codebase.dotted_name(job)
        return ANY

    def _timing(self, library: str, route: Route, call: Invoke) -> Timing:
        if library not in SOURCES:
            return AT_ONCE
        if self._is_deferred_client(route) or (library == _CELERY and self._class_defers(route)):
            return WITH_THE_COMMIT
        keywords = (
            pair for each in (*(made for made, _ in route.calls), call) for pair in each.keywords
        )
        options = {key: value.value if type(value) is Constant else ... for key, value in keywords}
        enqueue = SourceEnqueue(route.text, options, self._codebase.setting, self._codebase.version)
        return SOURCES[library].timing(enqueue)

    def _wiring(self) -> Iterator[tuple[Invoke | Store, Frame]]:
        """Deferral that a setting may leave off protects nothing for certain."""
        for outline in self._codebase.outlines.values():
            for step, scope in outline.wiring:
                frame = self._resolver.frame_of(scope)
                matters = type(step) is Store or step.name == "defer_enqueues"
                if matters and always_runs(step, scope.body, frame, self._resolver):
                    yield step, frame

    @cached_property
    def _deferred_clients(self) -> list[Route]:
        return [
            client
            for step, frame in self._wiring()
            if type(step) is Invoke and step.name == "defer_enqueues"
            for client in self._resolver.value(step.argument(0), frame)
            if type(client) is Route
        ]

    def _is_deferred_client(self, route: Route) -> bool:
        return any(_may_belong_to(route, client) for client in self._deferred_clients)

    @cached_property
    def _task_classes(self) -> list[tuple[Route, Values]]:
        """Each Celery app that is given a task class of the project's choice, and that class."""
        found = []
        value = self._resolver.value
        for step, frame in self._wiring():
            for owner in value(step.owner, frame) if type(step) is Store else ():
                if type(step) is Store and type(owner) is Route and owner.text.startswith("celery"):
                    found.append((owner, self._classes(step.value, frame)))
                elif type(step) is Store and step.name in ("Task", "task_cls"):
                    found.append((Route("celery"), self._classes(step.value, frame)))
        for file, expression in self._codebase.settings("task_cls"):
            frame = self._resolver.frame_of(self._codebase.outlines[file].module)
            found.append((Route("celery"), self._classes(expression, frame)))
        return found

    def _classes(self, expression: Expression, frame: Frame) -> Values:
        values = self._resolver.value(expression, frame)
        name = literal(values)
        return self._resolver.dotted(name.value) if name and isinstance(name.value, str) else values

    def _class_defers(self, route: Route) -> bool:
        bases = ((call.keyword("base"), frame) for call, frame in route.calls)
        choices = [self._classes(base, frame) for base, frame in bases if base]
        choices = choices or [c for app, c in self._task_classes if _may_belong_to(route, app)]
        # `delay` calls `apply_async`, and so does a signature.
        methods = ["apply_async", "delay"] if route.text.endswith("().delay") else ["apply_async"]
        return any(all(self._overrides_and_defers(c, methods) for c in each) for each in choices)

    def _overrides_and_defers(self, value: Value, methods: list[str]) -> bool:
        if type(value) is Route:
            return bool(_DEFERRING_PACKAGES.match(value.text))
        if type(value) is not Class:
            return type(value) is Function and self._defers(value)
        if any(map(_DEFERRING_PACKAGES.match, self._resolver.classes.library_bases(value.scope))):
            return True
        instance = self._resolver.instance_of(value)
        found = (each for name in methods for each in self._resolver.attribute(instance, name))
        return any(type(each) is Function and self._defers(each) for each in found)


def _may_belong_to(route: Route, client: Route) -> bool:
    """A job that shows no client of its own, such as a shared task, is taken to use this one."""
    if route.text.partition(".")[0] not in ("?", client.text.partition(".")[0]):
        return False
    shows_a_client = re.match(r"[\w.]*\.[A-Z]\w*\(\)", route.text) and route.calls and client.calls
    return not shows_a_client or route.calls[0][0] is client.calls[0][0]
