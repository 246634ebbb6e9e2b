"""Calls that are handed a callable: commit hooks, lists of callbacks, threads and pools."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import TYPE_CHECKING

from racekit.scan.flow.state import (
    CALLBACK,
    NOTHING,
    Enqueue,
    Exposure,
    Sent,
    State,
    doubting,
    only,
)
from racekit.scan.reading.outline import (
    STARTS_A_TASK,
    Constant,
    Invoke,
    Operation,
    Scope,
    called_name,
    last_name,
)
from racekit.scan.reading.values import Function, Route
from racekit.scan.results import ANY, DatabaseLayer, Rule, Transaction

if TYPE_CHECKING:
    from racekit.scan.flow.calls import Calls

_COMMIT_HOOK = re.compile(r"(?i)(?!delay|apply)\w*(on|after)_?(transaction_)?commit(_?hook)?")
# By each function's name, the position of the callable that it is given.
_RUNS_AND_WAITS = {
    "to_thread": 0,
    "run_sync": 0,
    "run_in_threadpool": 0,
    "map": 0,
    "run_in_executor": 1,
}
_HANDS_OVER = {
    **dict.fromkeys(("Thread", "Timer"), 1),
    **dict.fromkeys(("submit", "spawn", "spawn_n", "add_task", *STARTS_A_TASK), 0),
}
_ANY_TRANSACTION = Transaction(None, "any transaction", "its caller", DatabaseLayer.DJANGO)
_DEPENDS_ON_FASTAPI = "Only some versions of FastAPI run it before the dependency commits."
_RUNS_AT_ONCE = "This job opens no transaction, so today each callback runs at once."
_MAY_READ_OTHER_ROWS = "The work loads rows, and the scan cannot tell whether they are these."


class Callbacks:
    def __init__(self, calls: Calls) -> None:
        self._calls, self._program = calls, calls.program
        self._frame, self._summary = calls.frame, calls.summary
        self.stashed: list[str] = []
        """The jobs of the callbacks that the function has put on lists."""

    def effect(self, call: Invoke) -> State | None:
        """None if the call takes no callable."""
        name = call.name
        if "ommit" in name and _COMMIT_HOOK.fullmatch(name):
            return self._commit_hook(call)
        if name == "append":
            self._stash(call)
            # To append to a row's collection is a write.
            return None if self._program.writes.uses_sessions else NOTHING
        if name in _RUNS_AND_WAITS:
            return self._calls.run_given(call.argument(_RUNS_AND_WAITS[name]), call)
        if name == "listen" and call.argument(1) == Constant("after_commit"):
            self._summary.defers = True
        return self._handed_over(call) if name in _HANDS_OVER else None

    def deferred(self, state: State, alias: str) -> State:
        """What is left of code that runs at an alias's commit."""
        sent = [each for each in state.sent.values() if each.waits_for is None]
        self._summary.defers = True
        self._summary.defers_callback |= any(each.enqueue is CALLBACK for each in sent)
        if not (self._program.has_aliases and sent):
            return NOTHING
        return only(
            Sent(each.enqueue, each.calls, waits_for=alias, allowed_because=each.allowed_because)
            for each in sent
            if each.enqueue is not CALLBACK
        )

    def _later(self, call: Invoke, position: int, *names: str) -> tuple[State, bool]:
        """What the callable does when it runs, and whether it loads rows."""
        reads, self._summary.reads = self._summary.reads, False
        state = self._calls.run_given(call.argument(position, *names), call)
        reads, self._summary.reads = self._summary.reads, reads
        return state, reads

    def _commit_hook(self, call: Invoke) -> State:
        self.check_argument(call)
        later, _ = self._later(call, 0, "func", "callback")
        for value in self._program.resolver.value(call.argument(0, "func"), self._frame):
            if type(value) is Function and value.scope.parent is self._frame.scope:
                names = " and ".join(value.scope.loop_variables)
                note = f"Each callback will see the last value of {names}."
                if names and self._is_a_job_with_no_block():
                    later = doubting(later, _RUNS_AT_ONCE)
                self._faulty(Rule.LOOP_VARIABLE, later if names else NOTHING, note)
        if call.name != "on_commit":
            return self.deferred(later, "")
        return self.deferred(
            later, self._program.openers.alias(call.argument(1, "using"), self._frame)
        )

    def _is_a_job_with_no_block(self) -> bool:
        scope, resolver = self._frame.scope, self._program.resolver
        made = resolver.value(scope, resolver.frame_of(scope.parent or scope))[0]
        return type(made) is Route and not self._calls.blocks

    def check_argument(self, hook: Invoke) -> None:
        """For `on_commit(task.delay(pk))`. A call that makes a callback is no such mistake."""
        given = hook.argument(0, "func", "callback")
        if type(given) is not Invoke or not _COMMIT_HOOK.fullmatch(hook.name):
            return
        results = self._program.resolver.value(given, self._frame)
        if not any(type(each) is Function for each in results):
            note = f"{hook.name} is given the call's result, so the job goes out at once."
            self._faulty(
                Rule.CALLBACK_CALLED, self._calls.variables.effects.get(given, NOTHING), note
            )

    def _faulty(self, rule: Rule, state: State, note: str) -> None:
        for sent in state.sent.values():
            if sent.enqueue is not CALLBACK and sent.waits_for is None:
                noted = sent._replace(enqueue=replace(sent.enqueue, note=note))
                self._program.exposures.append(Exposure(rule, _ANY_TRANSACTION, noted))

    def _stash(self, call: Invoke) -> None:
        given = call.argument(0)
        is_pair = type(given) is Operation and given.operator == "[]" and given.operands
        first = given.operands[0] if type(given) is Operation and is_pair else given
        is_given = first in self._frame.bound or type(first) is Scope
        if is_given or called_name(first) == "partial" or (is_pair and type(first) is str):
            values = self._program.resolver.value(first, self._frame)
            if any(map(self._program.is_callable, values)):
                later, _ = self._later(replace(call, arguments=(first,)), 0)
                self.stashed += (sent.enqueue.job for sent in later.sent.values())
                self._summary.defers |= bool(later.sent)

    def _handed_over(self, call: Invoke) -> State | None:
        """A thread has a connection of its own, so its writes are not this transaction's."""
        position, names = _HANDS_OVER[call.name], ("target", "function", "func")
        work, reads = self._later(call, position, *names)
        found = [Sent(sent.enqueue, sent.calls) for sent in work.sent.values()]
        if reads and not found:
            given = call.argument(position, *names)
            job = last_name(given.argument(0) if type(given) is Invoke else given) or ANY
            site = self._calls.site(call)
            weight = self._calls.variables.weight(call)
            found = [
                Sent(Enqueue(site, job, call.name, weight, doubt=_MAY_READ_OTHER_ROWS), (site,))
            ]
        if call.name == "add_task":
            found = [
                sent._replace(after_the_response=True, raced=True, doubt=_DEPENDS_ON_FASTAPI)
                for sent in found
            ]
        return only(found) if found else None
