"""What one call does: it enqueues, writes, commits, hands over a callback or runs more code."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING

from racekit.scan.flow import django
from racekit.scan.flow.callbacks import Callbacks
from racekit.scan.flow.guessing import (
    MOST_GUESSES,
    ONE_OF_MANY,
    UNSUPPORTED,
    UNSURE_OVERRIDE,
    may_change_a_row,
    methods_by_name,
    row_by_name,
)
from racekit.scan.flow.publishers import Publisher
from racekit.scan.flow.signals import Signal, signal_of
from racekit.scan.flow.state import (
    CALLBACK,
    MOST_CALLS,
    NOTHING,
    Committed,
    Enqueue,
    Sent,
    State,
    Summary,
    Write,
    WriteKind,
    any_of,
    doubting,
    exposure,
    only,
    then,
)
from racekit.scan.flow.variables import Variables
from racekit.scan.flow.writes import Ending
from racekit.scan.reading.outline import Attribute, Constant, Expression, Invoke, last_name
from racekit.scan.reading.values import (
    OPEN_CALL,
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
from racekit.scan.results import ANY, Call, DatabaseLayer, Transaction

if TYPE_CHECKING:
    from racekit.scan.flow.program import Program

_RUNS_THE_BODY = {"", ".apply", ".run", ".call_local"}
_DELAYS = {"countdown", "eta", "delay", "_defer_by"}
_TIME_IS_NO_SIGNAL = "A delay only narrows the window: time is not a commit signal."


class Calls:
    """For the calls of one frame."""

    def __init__(self, program: Program, frame: Frame) -> None:
        self.program, self.frame = program, frame
        self._resolver, self._scope = program.resolver, frame.scope
        self.summary = Summary()
        self.blocks: list[Transaction] = []
        """Those that are open at this point of the function."""
        self.variables = Variables(frame, program.resolver)
        self.callbacks = Callbacks(self)

    def effect(self, call: Invoke) -> State:
        resolver, callee = self._resolver, call.callee
        owners: Values = ()
        if type(callee) is Attribute:
            owners = resolver.owners(callee, self.frame)
            callees = resolver.attributes(owners, callee, self.frame)
        else:
            callees = resolver.value(callee, self.frame)
        effect = self._run_any(callees, call)
        if effect is None:
            effect = self._of_library(call, owners, callees)
        self.variables.note(call, effect)
        if effect.sent:
            self.callbacks.check_argument(call)
        return effect

    def site(self, call: Invoke, *, guessed: bool = False, through: str = "") -> Call:
        return Call(self._scope.place(call.line), call.end_line, call.end_column, guessed, through)

    def run_given(self, given: Expression, call: Invoke) -> State:
        """The effect of a callable that `call` hands to something which calls it."""
        if type(given) is Attribute and given.name == "commit":
            return State(committed=Committed.YES)
        found = self._run_any(self._resolver.value(given, self.frame), call, call.name)
        method = given.argument(0) if type(given) is Invoke and given.name == "partial" else given
        if found is None and type(method) is Attribute:
            named = replace(call, callee=method, arguments=(), keywords=(("*", None),))
            found = self._guess(named, self._resolver.owners(method, self.frame))
        return found or NOTHING

    def _run_any(self, callees: Values, call: Invoke, through: str = "") -> State | None:
        """None if only the call's name can say what it does."""
        if len(callees) == 1:
            return self._run(callees[0], call, through)
        known = (self.program.publishers.known(each, call, self.frame) for each in callees)
        jobs = {publisher.job for publisher in known if publisher}
        one_job = len(jobs) < 2 and Special.UNKNOWN not in callees
        effect = any_of(self._run(each, call, through, one_job=one_job) for each in callees)
        guesses = sum(type(each) is Function and each.guessed for each in callees)
        return doubting(effect, ONE_OF_MANY) if effect and guesses > MOST_GUESSES else effect

    def _run(
        self, callee: Value, call: Invoke, through: str = "", *, one_job: bool = True
    ) -> State | None:
        if type(callee) is Special:
            return only([Sent(CALLBACK, ())]) if callee is Special.PLACEHOLDER else None
        if publisher := self.program.publishers.known(callee, call, self.frame):
            return self._enqueue(publisher if one_job else publisher._replace(job=ANY), call)
        if type(callee) is Route and callee.job and callee.job.is_function:
            # A job that is called, and not enqueued, runs here.
            if callee.text.rpartition(")")[2] in _RUNS_THE_BODY and type(call.callee) is not Invoke:
                return self._enter(Function(callee.job), OPEN_CALL, call, through)
        elif type(callee) is Class:
            instance = Instance(callee.scope, new=True)
            callee = self._resolver.attribute(instance, "__init__")[0]
            if type(callee) is not Function:
                return NOTHING
        elif type(callee) is Instance:
            callee = self._resolver.attribute(callee, "__call__")[0]
        if type(callee) is not Function:
            return None
        if callee.scope.name == "save" and type(callee.receiver) is Instance:
            callee = replace(callee, receiver=self.variables.being_saved(callee.receiver, call))
        arguments = OPEN_CALL if through else self._resolver.arguments(call, self.frame)
        return self._enter(callee, arguments, call, through)

    def _enter(
        self, function: Function, arguments: Arguments, call: Invoke, through: str = ""
    ) -> State:
        program, site = self.program, self.site(call, guessed=function.guessed, through=through)
        reacts = function.scope.name == "save" or through.startswith(django.SIGNAL_PREFIXES)
        callee = program.of_call(function, arguments, reacts_to_a_write=reacts)
        if not through:
            program.calls_to[function.scope].add(site)
        self.summary.inherit(callee)
        state = callee.state
        if any(len(sent.calls) >= MOST_CALLS for sent in state.sent.values()):
            program.limits[self._scope.file] = f"a path from it has more than {MOST_CALLS} calls"
            short = (sent for sent in state.sent.values() if len(sent.calls) < MOST_CALLS)
            state = state._replace(sent=only(short).sent)
        if function.unsure_override:
            state = doubting(state, UNSURE_OVERRIDE)
        return state.inside(site)

    def _enqueue(self, publisher: Publisher, call: Invoke) -> State:
        site, timing = self.site(call, guessed=publisher.guessed), publisher.timing
        # A task class that passes the call on is part of its caller's enqueue.
        if self._scope.name not in ("delay", "apply_async"):
            self.program.enqueues.add(site)
        keywords = (key for key, _ in call.keywords)
        is_delayed = call.name.endswith(("_in", "_at")) or not _DELAYS.isdisjoint(keywords)
        note, weight = _TIME_IS_NO_SIGNAL * is_delayed, self.variables.weight(call)
        enqueue = Enqueue(site, publisher.job, publisher.library, weight, note, timing.doubt)
        state = only([Sent(enqueue, (site,))])
        self.variables.enqueues[site] = call
        return (
            state if timing.waits_for is None else self.callbacks.deferred(state, timing.waits_for)
        )

    def _of_library(self, call: Invoke, owners: Values, callees: Values) -> State:
        name = call.name
        if (effect := self.callbacks.effect(call)) is not None:
            return effect
        if name == "getattr" and type(call.argument(1)) is not Constant:
            self.summary.calls_by_name |= {name}
        if not owners:
            is_opaque = callees == UNKNOWN
            return self._write(WriteKind.UNSURE, call) if is_opaque else self._of_orm(call, owners)
        if name == "__enter__" and type(call.callee) is Attribute:
            opened = self.program.openers.of_block(call.callee.owner, call.line, self.frame)
            self.summary.yields_in = opened.transaction if opened else self.summary.yields_in
        if name in ("send", "send_robust", "asend"):
            signals = list(filter(None, map(signal_of, owners)))
            if signals:
                return self._in_turn(self._signalled(signals, call))
        if (guessed := self._guess(call, owners)) is not None:
            return guessed
        if Special.UNKNOWN in owners and name in self._resolver.classes.methods:
            self.summary.calls_by_name |= {name}
        self.summary.reads = self.summary.reads or self._loads_rows(call, owners)
        return self._of_orm(call, owners)

    def _loads_rows(self, call: Invoke, owners: Values) -> bool:
        if call.name == "refresh_from_db" or any(type(each) is Rows for each in owners):
            return True
        return bool(self._resolver.orm.after_function(call, self.frame))

    def _signalled(self, signals: Iterable[Signal], call: Invoke) -> Iterator[State]:
        first = self._resolver.value(call.argument(0, "sender"), self.frame)[0]
        sender = first.scope if type(first) is Class and first.exact else None
        arguments = replace(self._resolver.arguments(call, self.frame), complete=False)
        through = f"the signal {last_name(getattr(call.callee, 'owner', None))}"
        for signal in signals:
            for receiver in self.program.signals.receivers(signal, sender):
                yield self._enter(receiver, arguments, call, through)

    def _in_turn(self, effects: Iterable[State]) -> State:
        return reduce(lambda a, b: then(a, b, self.program.races.append), effects, NOTHING)

    def _guess(self, call: Invoke, owners: Values) -> State | None:
        """For a method that the source does not lead to, by the names in the call."""
        if publisher := self.program.publishers.guess(owners, call, self.frame):
            return self._enqueue(publisher, call)
        if owners != UNKNOWN:
            return None
        guess = methods_by_name(call, self._scope, self._resolver)
        if guess.may_write:
            return self._write(WriteKind.UNSURE, call)
        effect = any_of(self._run(method, call) for method in guess.methods)
        return effect if effect is None or guess.supported else doubting(effect, UNSUPPORTED)

    def _write(self, kind: WriteKind, call: Invoke, alias: str | None = None) -> State:
        return State(writes=(Write(kind, self._scope.place(call.line), alias),))

    def _of_orm(self, call: Invoke, owners: Values) -> State:
        kind = self.program.writes.effect(call, owners, self.frame)
        if isinstance(kind, Ending):
            return State(committed=Committed.YES)
        hooks = list(self._hooks_of_library(call, owners)) if call.name in django.CALLS_BACK else []
        if kind is None and may_change_a_row(call, owners, self._resolver):
            kind = WriteKind.UNSURE
        if kind is None or self.variables.only_stores_a_job_id(call):
            return self._in_turn(hooks)
        if owners == UNKNOWN and (row := row_by_name(call, self._resolver)):
            owners = (row,)
        using = call.keyword("using")
        aliases = [self.program.openers.alias(using, self.frame)] if using else []
        aliases += (each.alias or "" for each in owners if type(each) is Rows)
        write = self._write(kind, call, next(filter(None, aliases), None))
        if kind is WriteKind.MODEL:
            write = any_of(self._model_write(owner, call, write) for owner in owners) or write
        return self._in_turn([write, *hooks])

    def _hooks_of_library(self, call: Invoke, owners: Values) -> Iterator[State]:
        """A library's method calls the project's overrides, as `create` calls `perform_create`."""
        for owner in owners:
            if type(owner) is Instance and not self._resolver.orm.is_table(owner.scope):
                hooks = django.hooks_called(owner, call.name, self._scope, self._resolver)
                yield any_of(self._enter(h, OPEN_CALL, call, call.name) for h in hooks) or NOTHING

    def _model_write(self, owner: Value, call: Invoke, write: State) -> State:
        """The write, with the `save` and the receivers that Django runs for it."""
        if type(owner) is Instance and call.name in ("save", "asave"):
            owner = self.variables.being_saved(owner, call)
        plan = django.write_plan(owner, call, self._resolver, self.program.signals, self.frame)
        guessed = type(owner) is Instance and owner.guessed
        effects = (
            self._enter(replace(function, guessed=guessed), arguments, call, through)
            for function, arguments, through in plan.runs
        )
        state = self._in_turn([write, *effects])
        if plan.opens and state.sent and not self.blocks:
            place = self._scope.place(call.line)
            words = f"{plan.opens} in {place.function}, which opens its own"
            transaction = Transaction(place, words, place.name, DatabaseLayer.DJANGO)
            found = (exposure(transaction, sent) for sent in state.sent.values())
            self.program.exposures += filter(None, found)
        return state
