"""The functions that a framework calls inside a transaction, or that any caller's would break."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import PurePosixPath

from racekit.rule.django_shapes import ADMIN, ADMIN_HOOKS, ATOMIC_REQUESTS
from racekit.rule.settings import Settings
from racekit.scan.flow.program import Program
from racekit.scan.flow.signals import Subscription
from racekit.scan.flow.state import Exposure, State, WriteKind, exposure
from racekit.scan.reading.outline import (
    Constant,
    Invoke,
    Scope,
    With,
    called_name,
    last_name,
    parts,
    steps_in,
)
from racekit.scan.reading.values import OPEN_CALL, Arguments, Class, Function, Instance
from racekit.scan.results import DatabaseLayer, Rule, Transaction

_ALWAYS_INSIDE = {"pre_delete", "post_delete", "m2m_changed"}
_DURING_A_FLUSH = re.compile(r"(before|after)_(insert|update|delete|flush\w*)|before_commit")
_SAVE_SIGNALS = {"pre_save", "post_save"}
# Other packages' signals that no write is about.
_NOT_ABOUT_A_WRITE = re.compile(r"celery|flask|django\.(core|test|db|contrib\.auth)|huey|request_")
_VIEW_HOOKS = re.compile(r"form_valid|perform_(create|update|destroy|mutation)|mutate\w*|done")
_HTTP_METHODS = {"get", "post", "put", "patch", "delete"}
_RUNS_A_REQUEST = ("__call__", "middleware")
_MARKS_A_VIEW = ("action", "api_view", "detail_route", "list_route", "mutation")
_IMPORT_HOOKS = ("after_save_instance", "after_delete_instance", "after_import_row", "after_import")
_OUTSIDE_THE_VIEW = re.compile(r"(?i)middleware|\.process_(request|view|response|exception)$")


class Entries:
    def __init__(self, program: Program, settings: Settings) -> None:
        self._program, self._settings = program, settings
        self._resolver, self._classes = program.resolver, program.resolver.classes

    def exposures(self) -> Iterator[Exposure]:
        for subscription in self._program.signals.subscriptions:
            yield from self._receiver(subscription)
        for scope in self._classes.all:
            yield from self._admin_hooks(scope)
            yield from self._decorated_view(scope)
        for scope in self._resolver.codebase.scopes():
            if scope.is_function and self._state(scope).sent:
                yield from self._view(scope)
                yield from self._model_method(scope)
                yield from self._unconnected_receiver(scope)

    def _state(self, scope: Scope) -> State:
        return self._program.summary(self._resolver.frame_of(scope)).state

    def _receiver(self, subscription: Subscription) -> Iterator[Exposure]:
        signal, receiver = subscription.signal, subscription.receiver
        if type(signal) is not str:
            return
        rows = tuple(Instance(model) for model in subscription.senders or ())
        arguments = Arguments((), (("instance", rows),) if len(rows) == 1 else (), complete=False)
        state = self._program.of_call(receiver, arguments).state
        if signal in _ALWAYS_INSIDE:
            yield from _inside(state, None, f"Django, around every {signal}", signal)
        elif _DURING_A_FLUSH.fullmatch(signal):
            words = f"the session, whose transaction is open at {signal}"
            yield from _inside(state, None, words, signal, DatabaseLayer.SESSION)
        elif signal in _SAVE_SIGNALS or ("." in signal and not _NOT_ABOUT_A_WRITE.search(signal)):
            name = signal.rpartition(".")[2]
            yield from _breakable(state, f"{receiver.scope.name} receives {name}", has_written=True)

    def _unconnected_receiver(self, scope: Scope) -> Iterator[Exposure]:
        """One that is connected in a way that the scan cannot follow shows by its parameters."""
        names = set(scope.parameter_names)
        fits = scope.other_keywords and "instance" in names and {"sender", "created"} & names
        if fits and scope not in self._connected and scope not in self._program.calls_to:
            why = f"{scope.name} has the parameters of a model signal's receiver"
            yield from _breakable(self._state(scope), why, has_written=True)

    @cached_property
    def _connected(self) -> set[Scope]:
        return {each.receiver.scope for each in self._program.signals.subscriptions}

    def _admin_hooks(self, scope: Scope) -> Iterator[Exposure]:
        bases = list(self._classes.library_bases(scope))
        if any(re.search(r"Admin\w*$", base) for base in bases):
            rows = tuple(Instance(model) for model in self._administered.get(scope, ()))
            arguments = Arguments((), (("obj", rows),) if rows else (), complete=False)
            yield from self._hooks(scope, sorted(ADMIN_HOOKS), arguments, ADMIN)
        elif any(re.fullmatch(r"import_export\..*Resource", base) for base in bases):
            yield from self._hooks(scope, _IMPORT_HOOKS, OPEN_CALL, "django-import-export")

    def _hooks(
        self, scope: Scope, names: Sequence[str], arguments: Arguments, caller: str
    ) -> Iterator[Exposure]:
        for name in names:
            for hook in self._resolver.attribute(Instance(scope), name):
                if type(hook) is Function:
                    state = self._program.of_call(hook, arguments).state
                    yield from _inside(state, hook.scope, f"{caller}'s own transaction", caller)

    @cached_property
    def _administered(self) -> dict[Scope, list[Scope]]:
        found = {}
        for outline in self._resolver.codebase.outlines.values():
            for call, scope in outline.wiring:
                if type(call) is Invoke and call.name == "register":
                    frame = self._resolver.frame_of(scope)
                    decorated = (s for s in outline.scopes if (call, call.line) in s.decorators)
                    given = (
                        v.scope
                        for v in self._resolver.value(call.argument(1), frame)
                        if type(v) is Class
                    )
                    if admin := next(decorated, None) or next(given, None):
                        found[admin] = self._resolver.orm.models(call.argument(0), frame)
        return found

    def _decorated_view(self, scope: Scope) -> Iterator[Exposure]:
        """`@method_decorator(transaction.atomic, name="dispatch")`, or a mixin's `dispatch`."""
        view = Instance(scope)
        for decorator, line in scope.decorators:
            if (
                type(decorator) is not Invoke
                or type(name := decorator.keyword("name")) is not Constant
            ):
                continue
            frame = self._resolver.frame_of(scope.parent or scope)
            if not self._program.openers.of_decorator(decorator, frame).opened:
                continue
            hooks = {name.value, "form_valid"} if name.value == "post" else {name.value}
            for each in sorted(self._classes.members(scope)):
                if each in hooks or (name.value == "dispatch" and self._is_entry(each)):
                    for method in self._resolver.attribute(view, each):
                        if type(method) is Function:
                            place = scope.place(line)
                            words = f"the decorator on {scope.name}"
                            transaction = Transaction(
                                place, words, method.scope.place(0).name, DatabaseLayer.DJANGO
                            )
                            state = self._program.of_call(method, OPEN_CALL).state
                            yield from filter(
                                None, (exposure(transaction, s) for s in state.sent.values())
                            )

    @staticmethod
    def _is_entry(name: str) -> bool:
        return (
            name in _HTTP_METHODS
            or name in ("dispatch", "create", "update", "destroy")
            or bool(_VIEW_HOOKS.fullmatch(name))
        )

    @cached_property
    def _atomic_folders(self) -> dict[PurePosixPath, str]:
        """The parts of the project whose requests are atomic, each with any doubt about that."""
        if self._settings.atomic_requests is not None:
            return {PurePosixPath(): ""} if self._settings.atomic_requests else {}
        codebase = self._resolver.codebase
        found: dict[PurePosixPath, str] = {}
        for file, value in codebase.settings(ATOMIC_REQUESTS):
            values = self._resolver.value(
                value, self._resolver.frame_of(codebase.outlines[file].module)
            )
            if values[0] == Constant(False):
                continue
            folders = PurePosixPath(file).parents
            # A repository may hold several Django projects, each beside its own manage.py.
            homes = [f for f in folders if (codebase.root / f / "manage.py").exists()]
            several = sum(name.endswith("manage.py") for name in codebase.files) > 1
            literals = (each for each in (*values, *parts(value)) if type(each) is Constant)
            is_on = any(str(each.value).lower() == "true" for each in literals)
            doubt = "" if is_on else f"{file} sets ATOMIC_REQUESTS from the environment."
            folder = homes[0] if homes and several else PurePosixPath()
            found[folder] = min(doubt, found.get(folder, doubt))
        if not found and (middleware := next(self._atomic_middleware(), None)):
            doubt = f"{middleware.qualified_name} may not hold its transaction for this request."
            found[PurePosixPath()] = doubt
        return found

    def _atomic_middleware(self) -> Iterator[Scope]:
        for scope in self._resolver.codebase.scopes():
            if "request" not in scope.parameter_names or scope.name not in _RUNS_A_REQUEST:
                continue
            frame = self._resolver.frame_of(scope)
            for block in (step for step in steps_in(scope.body) if type(step) is With):
                calls = (step.name for step in steps_in(block.body) if type(step) is Invoke)
                if "get_response" in calls and self._program.openers.of_block(
                    block.manager, block.line, frame
                ):
                    yield scope

    @cached_property
    def _not_atomic(self) -> set[str]:
        """The names that are passed to `non_atomic_requests`, as in a URL pattern."""
        return {
            last_name(part)
            for outline in self._resolver.codebase.outlines.values()
            for call, _ in outline.wiring
            if type(call) is Invoke and call.name == "non_atomic_requests"
            for part in parts(call.argument(0))
        }

    def _view(self, scope: Scope) -> Iterator[Exposure]:
        file = PurePosixPath(scope.file)
        doubts = [doubt for folder, doubt in self._atomic_folders.items() if folder in file.parents]
        if not doubts or not self._is_view(scope):
            return
        transaction = Transaction(
            scope.place(scope.line), ATOMIC_REQUESTS, ATOMIC_REQUESTS, DatabaseLayer.DJANGO
        )
        for sent in self._state(scope).sent.values():
            if found := exposure(transaction, sent):
                yield found._replace(doubt=found.doubt or min(doubts))

    def _is_view(self, scope: Scope) -> bool:
        owner = scope.owner
        if scope.is_async or _OUTSIDE_THE_VIEW.search(f"{scope.file} {scope.qualified_name}"):
            return False
        family = [s for s in self._classes.ancestors(owner) if type(s) is Scope] if owner else []
        marked = [
            scope,
            *family,
            *(
                m
                for s in family
                for name in ("dispatch", "as_view")
                for m in s.bindings.get(name, ())
                if type(m) is Scope
            ),
        ]
        for each in marked:
            names = {
                called_name(part) for decorator, _ in each.decorators for part in parts(decorator)
            }
            if "non_atomic_requests" in names or each.name in self._not_atomic:
                return False
        bases = " ".join(self._classes.library_bases(owner)) if owner else ""
        is_hook = bool(owner and _VIEW_HOOKS.fullmatch(scope.name))
        if "View" in bases and (is_hook or scope.name in _HTTP_METHODS):
            return True
        if scope.has_decorator(*_MARKS_A_VIEW):
            return True
        # One that the project calls itself is a helper, and is judged through its callers.
        if scope in self._program.calls_to:
            return False
        if scope.name in ("create", "update", "save") and re.search(r"Serializer|Form\b", bases):
            return True
        # GraphQL's resolvers get the request inside `info`.
        return is_hook or not {"request", "info"}.isdisjoint(scope.parameter_names[:2])

    def _model_method(self, scope: Scope) -> Iterator[Exposure]:
        owner = scope.owner
        if owner is None:
            return
        family = [owner, *self._classes.descendants(owner)[:1]]
        is_manager = any(
            re.search("Manager|QuerySet", b) for b in self._classes.library_bases(owner)
        )
        if not (is_manager or any(map(self._classes.is_model, family))):
            return
        state = self._state(scope)
        hooks = [d for d, _ in scope.decorators if type(d) is Invoke and d.name == "hook"]
        if any(hook.keyword("on_commit") is None for hook in hooks):
            yield from _inside(
                state, scope, "django-lifecycle, around save and delete", scope.place(0).name
            )
        elif not hooks:
            yield from _breakable(
                state, f"{scope.qualified_name} writes and enqueues", has_written=False
            )


def _inside(
    state: State,
    entry: Scope | None,
    words: str,
    name: str,
    layer: DatabaseLayer = DatabaseLayer.DJANGO,
) -> Iterator[Exposure]:
    """For a hook that always runs in a transaction that writes."""
    transaction = Transaction(entry.place(entry.line) if entry else None, words, name, layer)
    found = (exposure(transaction, sent, has_written=True) for sent in state.sent.values())
    return (each for each in found if each and not each.sent.after_the_response)


def _breakable(state: State, why: str, *, has_written: bool) -> Iterator[Exposure]:
    transaction = Transaction(None, "any caller's transaction", "its caller", DatabaseLayer.DJANGO)
    doubt = f"{why}, so the admin or any caller's transaction would break it. The scan found none."
    for sent in state.sent.values():
        found = (
            exposure(transaction, sent, has_written=has_written) if sent.waits_for is None else None
        )
        if found and (has_written or (found.write and found.write.kind is WriteKind.MODEL)):
            yield found._replace(rule=Rule.CALLERS_TRANSACTION, doubt=doubt)
