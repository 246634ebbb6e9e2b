"""What one call does: it enqueues, writes, commits, defers a callback or runs more code."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property, reduce
from typing import TYPE_CHECKING

from racekit.rule.project import Place
from racekit.scan.flow import django
from racekit.scan.flow.publishers import Publisher
from racekit.scan.flow.signals import signal_of
from racekit.scan.flow.state import (
    MOST_CALLS,
    NOTHING,
    Committed,
    Enqueue,
    Exposure,
    Sent,
    State,
    Summary,
    Write,
    WriteKind,
    either,
    exposure,
    only,
    then,
)
from racekit.scan.flow.writes import Ending
from racekit.scan.reading.outline import (
    Attribute,
    Expression,
    Invoke,
    Scope,
    Store,
    called_name,
    last_name,
    parts,
    spelling,
    steps_in,
)
from racekit.scan.reading.values import (
    UNKNOWN,
    Arguments,
    Class,
    Frame,
    Function,
    Instance,
    Route,
    Rows,
    Special,
    Value,
    Values,
)
from racekit.scan.results import ANY, Call, DatabaseLayer, Rule, Transaction

if TYPE_CHECKING:
    from racekit.scan.flow.program import Program

YIELD = Enqueue(Call(Place("", 0, "yield"), 0, 0), "", "")
CALLBACK = Enqueue(Call(Place("", 0, "callback"), 0, 0), "", "")
"""These two travel as enqueues do, to show which transaction a wrapper holds around other code."""

_COMMIT_HOOK = re.compile(r"(?i)\w*(on|after)_?commit(_?hook)?|on_transaction_commit")
# Each is given a callable, at this position, and runs it without waiting for a commit.
_RUNS_AND_WAITS = {
    "to_thread": 0,
    "run_sync": 0,
    "run_in_threadpool": 0,
    "map": 0,
    "run_in_executor": 1,
}
_HANDS_OVER = {"Thread": 1, "Timer": 1, "submit": 0, "spawn": 0, "spawn_n": 0, "add_task": 0}
_RUNS_THE_BODY = {"apply", "run", "call_local"}
_DELAYS = {"countdown", "eta", "delay", "_defer_by"}
_KEY = re.compile(r"(\w*_)?(pk|id|uuid|uid|slug)s?")
_COMMON_METHODS = {
    *(name for kind in (str, list, dict, set, bytes) for name in dir(kind)),
    *(
        "read",
        "write",
        "open",
        "close",
        "send",
        "run",
        "start",
        "save",
        "delete",
        "create",
        "filter",
    ),
    *("all", "first", "last", "exists", "exclude", "execute", "info", "debug", "warning", "error"),
    *("exception", "log", "post", "put", "patch", "set", "match", "search", "render", "is_valid"),
    *("commit", "rollback", "flush", "delay", "apply_async", "publish", "connect", "load", "call"),
}
_MOST_GUESSES = 2
_OPEN_CALL = Arguments(complete=False)
_NO_TRANSACTION = Transaction(None, "any transaction", "its caller", DatabaseLayer.DJANGO)


class Calls:
    """For the calls of one frame."""

    def __init__(self, program: Program, frame: Frame) -> None:
        self._program, self._resolver = program, program.resolver
        self._frame, self._scope = frame, frame.scope
        self.summary = Summary()
        """All but its state."""
        self.stashed: list[str] = []
        """The jobs of the callbacks that it has put on lists."""
        self.given_to: dict[Call, Invoke] = {}
        self._enqueuing: dict[Invoke, State] = {}
        self._saved: set[str] = set()

    def effect(self, call: Invoke) -> State:
        resolver, callee, name = self._resolver, call.callee, call.name
        owners: Values = ()
        if type(callee) is Attribute:
            owners = resolver.owners(callee, self._frame)
            callees = resolver.attributes(owners, callee, self._frame)
        else:
            callees = resolver.value(callee, self._frame)
        found = [each for value in callees if (each := self._run(value, call)) is not None]
        if not found:
            found = [self._of_library(call, owners, callees)]
        effect = reduce(either, found, None) or NOTHING
        if effect.sent:
            self._enqueuing[call] = effect
            self.given_to[self._site(call)] = call
            if _COMMIT_HOOK.fullmatch(name):
                self._check_callback(call)
        if name == "save":
            self._saved.add(spelling(callee))
        return effect

    def _site(self, call: Invoke, *, guessed: bool = False, through: str = "") -> Call:
        return Call(self._scope.place(call.line), call.end_line, call.end_column, guessed, through)

    def _run(self, callee: Value, call: Invoke, through: str = "") -> State | None:
        """The effect of calling this value, or None if only its name can say.

        With `through`, the call does not name the value but hands it to something that calls it.
        """
        if callee is Special.PLACEHOLDER:
            return only([Sent(CALLBACK, ())])
        if publisher := self._program.publishers.known(callee, call, self._frame):
            return self._enqueue(publisher, call)
        if type(callee) is Route and callee.job and callee.job.is_function:
            # A job that is called, and not enqueued, runs here.
            method = callee.text.rpartition(")")[2].removeprefix(".")
            if method in _RUNS_THE_BODY or (
                not method and callee.text.count(")") <= 3 and type(call.callee) is not Invoke
            ):
                return self._enter(Function(callee.job), _OPEN_CALL, call, through)
        if type(callee) is Class:
            instance = self._resolver.instance_of(callee)
            callee = next(iter(self._resolver.attribute(replace(instance, exact=True), "__init__")))
            if type(callee) is not Function:
                return NOTHING
        elif type(callee) is Instance:
            callee = next(iter(self._resolver.attribute(callee, "__call__")))
        if type(callee) is not Function:
            return None
        if callee.scope.name == "save" and type(callee.receiver) is Instance:
            callee = replace(callee, receiver=self._being_saved(callee.receiver, call))
        arguments = _OPEN_CALL if through else self._resolver.arguments(call, self._frame)
        return self._enter(callee, arguments, call, through)

    def _enter(
        self, function: Function, arguments: Arguments, call: Invoke, through: str = ""
    ) -> State:
        program, site = self._program, self._site(call, guessed=function.guessed, through=through)
        is_signal = through.startswith(django.SIGNAL_PREFIXES)
        callee = program.summary(self._resolver.enter(function, arguments, signal=is_signal))
        if not through:
            program.calls_to[function.scope].add(site)
        if callee[2:] != Summary()[2:]:
            own = self.summary
            self.summary = own._replace(
                calls_back_in=own.calls_back_in or callee.calls_back_in,
                defers_callback=own.defers_callback or callee.defers_callback,
                defers=own.defers or callee.defers,
                reads=own.reads or callee.reads,
            )
        state = callee.state
        if any(len(sent.calls) >= MOST_CALLS for sent in state.sent.values()):
            program.limits[self._scope.file] = f"a path from it has more than {MOST_CALLS} calls"
            state = state._replace(
                sent={k: s for k, s in state.sent.items() if len(s.calls) < MOST_CALLS}
            )
        return state.inside(site)

    def _enqueue(self, publisher: Publisher, call: Invoke) -> State:
        site = self._site(call, guessed=publisher.guessed)
        self._program.enqueues.add(site)
        delayed = any(key in _DELAYS for key, _ in call.keywords) or call.name.endswith(
            ("_in", "_at")
        )
        note = "A delay only narrows the window: time is not a commit signal." if delayed else ""
        timing = publisher.timing
        enqueue = Enqueue(
            site, publisher.job, publisher.library, self._weight(call), note, timing.doubt
        )
        state = only([Sent(enqueue, (site,))])
        if timing.waits_for is None:
            return state
        self.summary = self.summary._replace(defers=True)
        self._enqueuing[call] = NOTHING
        return self.deferred(state, timing.waits_for)

    def deferred(self, state: State, alias: str) -> State:
        """What is left of code that runs at an alias's commit."""
        if any(sent.enqueue is CALLBACK for sent in state.sent.values()):
            self.summary = self.summary._replace(defers_callback=True)
        if not (self._program.has_aliases and state.sent):
            return NOTHING
        at_once = (
            s for s in state.sent.values() if s.waits_for is None and s.enqueue is not CALLBACK
        )
        return only(
            Sent(s.enqueue, s.calls, waits_for=alias, allowed_because=s.allowed_because)
            for s in at_once
        )

    def note_holder(self, sent: Sent, transaction: Transaction) -> None:
        if sent.enqueue is YIELD and not sent.ended:
            self.summary = self.summary._replace(yields_in=transaction)
        elif sent.enqueue is CALLBACK and not sent.ended:
            self.summary = self.summary._replace(calls_back_in=transaction)

    def _run_given(self, given: Expression, call: Invoke, through: str) -> State:
        """The effect of a callable that `call` hands over."""
        values = self._resolver.value(given, self._frame)
        found = [each for value in values if (each := self._run(value, call, through)) is not None]
        method = given.argument(0) if type(given) is Invoke and given.name == "partial" else given
        if not found and type(method) is Attribute:
            named = replace(call, callee=method, arguments=(), keywords=())
            owners = self._resolver.owners(method, self._frame)
            return self._guess(named, owners) or NOTHING
        return reduce(either, found, None) or NOTHING

    def _of_library(self, call: Invoke, owners: Values, callees: Values) -> State:
        name = call.name
        if not name:
            return self._write(WriteKind.UNSURE, call) if callees == UNKNOWN else NOTHING
        if (
            "ommit" in name
            and _COMMIT_HOOK.fullmatch(name)
            and not name.startswith(("delay", "apply"))
        ):
            return self._commit_hook(call)
        if name == "append":
            stashed = (
                self._run_given(call.argument(0), call, name)
                if self._is_callback(call)
                else NOTHING
            )
            self.stashed += (sent.enqueue.job for sent in stashed.sent.values())
            if stashed.sent:
                self.summary = self.summary._replace(defers=True)
            return NOTHING
        if name in _RUNS_AND_WAITS:
            return self._run_given(call.argument(_RUNS_AND_WAITS[name]), call, name)
        if name in _HANDS_OVER and (found := self._handed_over(call)) is not NOTHING:
            return found
        if name in ("__enter__", "enter_context") and (owners or call.arguments):
            manager = (
                call.callee.owner
                if type(call.callee) is Attribute and name == "__enter__"
                else None
            )
            if opened := self._program.openers.of_block(manager, call.line, self._frame):
                self.summary = self.summary._replace(yields_in=opened.transaction)
        if name == "listen" and "after_commit" in str(call.argument(1)):
            self.summary = self.summary._replace(defers=True)
        if name in ("send", "send_robust", "asend") and (
            signals := [*filter(None, map(signal_of, owners))]
        ):
            return self._in_turn(self._signalled(signals, call))
        if owners and (guessed := self._guess(call, owners)) is not None:
            return guessed
        if any(type(each) is Rows for each in owners):
            self.summary = self.summary._replace(reads=True)
        if callees == UNKNOWN and not owners:
            return self._write(WriteKind.UNSURE, call)
        return self._of_orm(call, owners)

    def _is_callback(self, call: Invoke) -> bool:
        given = call.argument(0)
        return type(given) is Scope or called_name(given) == "partial" or given in self._frame.bound

    def _commit_hook(self, call: Invoke) -> State:
        self.summary = self.summary._replace(defers=True)
        self._check_callback(call)
        given = call.argument(0, "func", "callback")
        reads = self.summary.reads
        later = self._run_given(given, call, call.name)
        self.summary = self.summary._replace(reads=reads)
        for value in self._resolver.value(given, self._frame):
            shares = type(value) is Function and value.scope.parent is self._scope
            if type(value) is Function and shares and (names := value.scope.loop_variables):
                note = f"Each callback will see the last value of {' and '.join(names)}."
                self._faulty(Rule.LOOP_VARIABLE, later, note)
        is_django = call.name == "on_commit"
        alias = (
            self._program.openers.alias(call.argument(1, "using"), self._frame) if is_django else ""
        )
        return self.deferred(later, alias)

    def _check_callback(self, hook: Invoke) -> None:
        given = hook.argument(0, "func", "callback")
        if type(given) is Invoke and given in self._enqueuing:
            makes_one = any(type(v) is Function for v in self._resolver.value(given, self._frame))
            if not makes_one:
                note = f"{hook.name} is given the call's result, so the job goes out at once."
                self._faulty(Rule.CALLBACK_CALLED, self._enqueuing[given], note)

    def _faulty(self, rule: Rule, state: State, note: str) -> None:
        for sent in state.sent.values():
            if sent.enqueue is not CALLBACK and sent.waits_for is None:
                noted = sent._replace(enqueue=replace(sent.enqueue, note=note))
                self._program.exposures.append(Exposure(rule, _NO_TRANSACTION, noted))

    def _handed_over(self, call: Invoke) -> State:
        """A thread has a connection of its own, so its writes are not this transaction's."""
        given = call.argument(_HANDS_OVER[call.name], "target", "function", "func")
        reads, self.summary = self.summary.reads, self.summary._replace(reads=False)
        work = self._run_given(given, call, call.name)
        later = call.name == "add_task"
        doubt = (
            "Only some versions of FastAPI run it before the dependency commits." if later else ""
        )
        sent = [
            Sent(s.enqueue, s.calls, after_the_response=later, raced=later, doubt=doubt)
            for s in work.sent.values()
        ]
        if self.summary.reads and not sent:
            doubt = doubt or "The work loads rows, and the scan cannot tell whether they are these."
            site = self._site(call)
            enqueue = Enqueue(
                site, last_name(given) or ANY, call.name, self._weight(call), doubt=doubt
            )
            sent = [Sent(enqueue, (site,), after_the_response=later, raced=later)]
        self.summary = self.summary._replace(reads=reads)
        return only(sent) if sent else NOTHING

    def _signalled(self, signals: Iterable[str | Invoke], call: Invoke) -> Iterator[State]:
        senders = self._resolver.value(call.argument(0, "sender"), self._frame)
        sender = senders[0].scope if type(senders[0]) is Class and senders[0].exact else None
        arguments = self._resolver.arguments(call, self._frame)
        for signal in signals:
            self._program.signals_sent.add(signal)
            through = f"the signal {last_name(getattr(call.callee, 'owner', None))}"
            for receiver in self._program.signals.receivers(signal, sender):
                yield self._enter(receiver, replace(arguments, complete=False), call, through)

    def _in_turn(self, effects: Iterable[State]) -> State:
        return reduce(lambda a, b: then(a, b, self._program.races.append), effects, NOTHING)

    def _guess(self, call: Invoke, owners: Values) -> State | None:
        """For a method that the source does not lead to, by the names in the call."""
        if publisher := self._program.publishers.guess(owners, call, self._frame):
            return self._enqueue(publisher, call)
        if Special.UNKNOWN not in owners or len(owners) > 1:
            return None
        row = self._row_by_name(call)
        methods = (
            [m for m in self._resolver.attribute(row, call.name) if type(m) is Function]
            if row
            else []
        )
        if not methods and call.name not in _COMMON_METHODS:
            named = [
                m
                for m in self._resolver.classes.methods.get(call.name, ())
                if m is not self._scope and _takes(m, call)
            ]
            if len(named) > _MOST_GUESSES:
                return (
                    self._write(WriteKind.UNSURE, call)
                    if any(map(_mentions_a_write, named[:20]))
                    else None
                )
            receivers = (Instance(m.owner, exact=False, guessed=True) for m in named if m.owner)
            methods = [
                found
                for receiver in receivers
                for found in self._resolver.attribute(receiver, call.name)[:1]
                if type(found) is Function
            ]
        found = [self._run(replace(method, guessed=True), call) for method in methods]
        return reduce(either, found, None)

    def _row_by_name(self, call: Invoke) -> Instance | None:
        model = self._resolver.classes.model_named(last_name(getattr(call.callee, "owner", None)))
        return Instance(model, guessed=True, new=False) if model else None

    def _write(self, kind: WriteKind, call: Invoke, alias: str | None = None) -> State:
        return State(writes=(Write(kind, self._scope.place(call.line), alias),))

    def _of_orm(self, call: Invoke, owners: Values) -> State:
        kind = self._program.writes.effect(call, owners, self._frame)
        if isinstance(kind, Ending):
            return State(committed=Committed.YES)
        if call.name == "set_rollback":
            return State()
        effects = list(self._hooks_of_library(call, owners))
        if kind is None or self._only_stores_a_job_id(call):
            return self._in_turn(effects)
        if owners == UNKNOWN and (row := self._row_by_name(call)):
            owners = (row,)
        using = call.keyword("using")
        alias = self._program.openers.alias(using, self._frame) or None if using else None
        alias = alias or next((each.alias for each in owners if type(each) is Rows), None)
        write = self._write(kind, call, alias)
        if kind is WriteKind.MODEL:
            found = (self._model_write(owner, call, write) for owner in owners)
            write = reduce(either, found, None) or write
        return self._in_turn([write, *effects])

    def _hooks_of_library(self, call: Invoke, owners: Values) -> Iterator[State]:
        """A library's method calls the project's overrides, as `create` calls `perform_create`."""
        for owner in owners if call.name in django.CALLS_BACK else ():
            if type(owner) is Instance and not self._resolver.orm.is_table(owner.scope):
                hooks = (
                    self._enter(hook, _OPEN_CALL, call, call.name)
                    for name in django.CALLS_BACK[call.name]
                    for hook in self._resolver.attribute(owner, name)
                    if type(hook) is Function and hook.scope is not self._scope
                )
                yield reduce(either, hooks, None) or NOTHING

    def _model_write(self, owner: Value, call: Invoke, write: State) -> State:
        """The write, with the `save` and the receivers that Django runs for it."""
        if type(owner) is Instance and call.name in ("save", "asave"):
            owner = self._being_saved(owner, call)
        plan = django.write_plan(owner, call, self._resolver, self._program.signals, self._frame)
        guessed = type(owner) is Instance and owner.guessed
        effects = (
            self._enter(replace(function, guessed=guessed), arguments, call, through)
            for function, arguments, through in plan.runs
        )
        state = self._in_turn([write, *effects])
        if plan.opens:
            place = self._scope.place(call.line)
            words = f"{plan.opens} in {place.function}, which opens its own"
            transaction = Transaction(place, words, place.name, DatabaseLayer.DJANGO)
            self._program.exposures += filter(
                None, (exposure(transaction, s) for s in state.sent.values())
            )
        return state

    def _being_saved(self, row: Instance, call: Invoke) -> Instance:
        """With whether this save inserts it, and which of its fields are known to be set."""
        if type(call.callee) is not Attribute:
            return row
        owner = call.callee.owner
        stored = {
            store.name for store in self._stores(owner if type(owner) is not Invoke else "self")
        }
        if type(owner) is Invoke and owner.callee == "super":
            return replace(row, changed=None if row.changed is None else row.changed | stored)
        named = django.fields_named(call.keyword("update_fields"), self._resolver, self._frame)
        if named or spelling(call.callee) in self._saved:
            return replace(row, new=False, changed=named)
        # A row of unknown age is an old one, unless this is where rows are made.
        makes_rows = self._scope.name.startswith(("save", "create"))
        return replace(row, new=row.new if makes_rows else bool(row.new), changed=None)

    @cached_property
    def _all_steps(self) -> list[Store | Invoke]:
        return [
            step
            for step in steps_in(self._scope.body)
            if type(step) is Store or type(step) is Invoke
        ]

    def _stores(self, owner: Expression) -> list[Store]:
        text = spelling(owner)
        return [s for s in self._all_steps if type(s) is Store and spelling(s.owner) == text]

    def holds_a_job_id(self, value: Expression) -> bool:
        """Whether it is read from what an enqueue in this function returned."""
        if not self._enqueuing:
            return False
        within = list(parts(value))
        within += (
            p
            for name in within[:]
            if type(name) is str
            for each in self._scope.bindings.get(name, ())
            for p in parts(each)
        )
        return any(
            type(part) is Invoke and part in self._enqueuing and self._is_direct(part)
            for part in within
        )

    def _is_direct(self, call: Invoke) -> bool:
        return all(len(sent.calls) == 1 for sent in self._enqueuing[call].sent.values())

    def _only_stores_a_job_id(self, call: Invoke) -> bool:
        if not self._enqueuing or type(call.callee) is not Attribute:
            return False
        values = [value for _, value in call.keywords]
        if call.name in ("save", "asave"):
            values = [store.value for store in self._stores(call.callee.owner)]
        elif call.name not in ("update", "aupdate"):
            return False
        return bool(values) and all(map(self.holds_a_job_id, values))

    def _weight(self, call: Invoke) -> int:
        """2 if the call is given a row that this function writes, 1 for any key, and else 0."""
        within = [part for part in parts(call) if part is not call]
        names = {part for part in within if type(part) is str}
        within += (
            p for name in names for each in self._scope.bindings.get(name, ()) for p in parts(each)
        )
        written = (
            s.owner if type(s) is Store else getattr(s.callee, "owner", None)
            for s in self._all_steps
            if type(s) is Store or s.name == "save"
        )
        creates = any(type(part) is Invoke and "create" in part.name for part in within)
        if (
            creates
            or "instance" in names
            or any(type(each) is str and each in names for each in written)
        ):
            return 2
        return int(any(_KEY.fullmatch(last_name(part)) for part in within))


def _takes(method: Scope, call: Invoke) -> bool:
    """Whether the call's keywords fit the method, and leave none of its parameters out."""
    names = [parameter.name for parameter in method.parameters]
    given = [key for key, _ in call.keywords]
    if "*" in given or "**" in given:
        return True
    if not (method.other_keywords or all(key in names for key in given)):
        return False
    skipped = len(call.arguments) + (not method.has_decorator("staticmethod"))
    return all(p.default is not None or p.name in given for p in method.parameters[skipped:])


def _mentions_a_write(method: Scope) -> bool:
    calls = (step for step in steps_in(method.body) if type(step) is Invoke)
    return any(re.search("save|create|update|delete", call.name) for call in calls)
