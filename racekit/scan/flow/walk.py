"""Goes through one function's steps in order, and judges each transaction that ends in it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from racekit.scan.flow.calls import Calls
from racekit.scan.flow.conditions import presumed_truth, selects_rows, truth
from racekit.scan.flow.openers import Opened, allowance
from racekit.scan.flow.state import (
    CALLBACK,
    NOTHING,
    PENDING,
    YIELD,
    Committed,
    Race,
    Sent,
    State,
    Summary,
    Write,
    WriteKind,
    changing_sent,
    either,
    exposure,
    only,
    perhaps_a_write,
    then,
)
from racekit.scan.reading.outline import (
    Branch,
    Expression,
    Invoke,
    Jump,
    Loop,
    Step,
    Store,
    Try,
    With,
    parts,
)
from racekit.scan.reading.values import Frame
from racekit.scan.results import DatabaseLayer, Transaction

if TYPE_CHECKING:
    from racekit.scan.flow.program import Program

Exits = dict[Jump, State | None]
_COMMIT = State(committed=Committed.YES)
_WRITES_LATER = "The write comes after the enqueue, and the job may not need it."
_NEEDS_A_FLAG = "It needs a flag that no call on the path names, though a * or ** may hold it."


class Walk:
    def __init__(self, program: Program, frame: Frame) -> None:
        self._program, self._frame, self._scope = program, frame, frame.scope
        self._calls = Calls(program, frame)
        self._exits: Exits = {}
        self._allowed_because: str | None = None
        self._doubt = ""
        """Why this point may not be reached, where a path should not count on it."""
        self._doubtful_calls: dict[Expression, str] = {}
        """A condition on the result of such a call is as doubtful as the call."""

    def run(self) -> Summary:
        calls, program = self._calls, self._program
        # What such a function does inside is part of its caller's enqueue.
        if program.publishers.is_named(self._scope):
            return Summary()
        wrapping = program.wrapping(self._scope)
        self._allowed_because = wrapping.allowed_because
        if wrapping.opened:
            end = self._block(wrapping.opened, self._scope.body, NOTHING)
        else:
            end = self._steps(self._scope.body, NOTHING)
        state = _with_raised(either(end, self._exits.get(Jump.RETURN)), self._exits.get(Jump.RAISE))
        if state.sent:
            state = state._replace(
                sent={k: s for k, s in state.sent.items() if s.enqueue is not YIELD}
            )
        if wrapping.defers:
            state = calls.callbacks.deferred(state, "default")
        calls.summary.state = NOTHING if state == NOTHING else state
        return calls.summary

    def _steps(self, steps: Sequence[Step], state: State | None) -> State | None:
        doubt = self._doubt
        for step in steps:
            if state is None:
                break
            state = self._step(step, state)
        self._doubt = doubt
        return state

    def _step(self, step: Step, state: State) -> State | None:
        if type(step) is Invoke:
            return self._call(step, state)
        match step:
            case Store():
                return self._store(step, state)
            case Branch():
                return self._branch(step, state)
            case With():
                return self._with(step, state)
            case Loop():
                end, exits = self._catching(lambda: self._steps(step.body, state))
                end = either(end, exits.pop(Jump.BREAK, None))
                self._leave(exits, lambda each: each)
                return either(end, state)
            case Try():
                return self._try(step, state)
            case Jump.YIELD:
                return self._then(state, only([Sent(YIELD, ())]))
            case Jump():
                self._exits[step] = either(self._exits.get(step), state)
        return None

    def _catching(self, run: Callable[[], State | None]) -> tuple[State | None, Exits]:
        outer, self._exits = self._exits, {}
        end = run()
        inner, self._exits = self._exits, outer
        return end, inner

    def _leave(self, exits: Exits, through: Callable[[State], State | None]) -> None:
        for jump, state in exits.items():
            self._exits[jump] = either(self._exits.get(jump), state and through(state))

    def _then(self, state: State, later: State) -> State:
        return then(state, later, self._program.races.append)

    def _call(self, call: Invoke, state: State) -> State:
        if call.name == "set_rollback":
            return changing_sent(state, lambda sent: sent._replace(rolls_back=True))
        if self._doubt:
            self._doubtful_calls[call] = self._doubt
        effect = self._calls.effect(call)
        if effect is NOTHING:
            return state
        if effect.sent and (self._doubt or self._allowed_because):
            effect = changing_sent(effect, self._marked)
        if effect.committed:
            return self._commit(state, effect, call)
        return self._then(state, effect)

    def _marked(self, sent: Sent) -> Sent:
        reason = sent.allowed_because or self._allowed_because
        return sent._replace(doubt=sent.doubt or self._doubt, allowed_because=reason)

    def _commit(self, state: State, effect: State, call: Invoke) -> State:
        """The call ends the transaction, itself or somewhere below."""
        place, races = self._scope.place(call.line), self._program.races
        known = len(races)
        if call.name == "commit":
            races += filter(None, map(_suspected_at_a_commit, state.sent.values()))
        after = self._then(state, effect)
        for race in (*state.races, *races[known:]):
            if race.commit is None or (race.rolled_back and call.name != "rollback"):
                race.commit, race.rolled_back = place, call.name == "rollback"
        if call.name != "rollback":
            transaction = Transaction(place, "", "", DatabaseLayer.SESSION)
            for sent in state.sent.values():
                self._calls.summary.note_holder(sent, transaction)
        return after

    def _store(self, store: Store, state: State) -> State:
        kind = self._program.writes.of_store(store, self._frame)
        if kind is None or self._calls.variables.holds_a_job_id(store.value):
            return state
        write = Write(kind, self._scope.place(store.line))
        # The job was given this row, so it needs this write although that comes after it.
        for sent in state.sent.values():
            given = self._calls.variables.enqueues.get(sent.enqueue.call)
            if (
                given
                and kind is not WriteKind.UNSURE
                and not (sent.raced or sent.ended or sent.waits_for)
                and store.owner in parts(given)
            ):
                race = Race(sent, write, doubt=_WRITES_LATER if sent.commit_before else "")
                self._program.races.append(race)
                state = state._replace(races=(*state.races, race))
        return self._then(state, State(writes=(write,)))

    def _branch(self, branch: Branch, state: State) -> State | None:
        if not (branch.body or branch.otherwise):
            return state
        decided = truth(branch.test, self._frame, self._program.resolver)
        if decided is not None:
            self._calls.variables.note_dead_code(branch.otherwise if decided else branch.body)
            return self._steps(branch.body if decided else branch.otherwise, state)
        doubt = self._doubt
        self._doubt = doubt or self._doubt_about(branch.test)
        stashed = len(self._calls.callbacks.stashed)
        presumed = presumed_truth(branch.test, self._frame, self._program.resolver)
        one = self._arm(branch.body, state, needs_a_flag=presumed is False)
        other = self._arm(branch.otherwise, state, needs_a_flag=presumed is True)
        if one and other:
            self._doubt = doubt
        elif presumed is not None and (one if presumed else other) is None:
            self._doubt = self._doubt or _NEEDS_A_FLAG
        after = either(one, other)
        # One arm keeps the job for later and the other sends it: a home-made commit hook.
        if after and (kept := self._calls.callbacks.stashed[stashed:]):
            sent = {
                k: s for k, s in after.sent.items() if k in state.sent or s.enqueue.job not in kept
            }
            after = after._replace(sent=sent)
        return after

    def _arm(self, steps: Sequence[Step], state: State, *, needs_a_flag: bool) -> State | None:
        doubt = self._doubt
        if needs_a_flag:
            self._doubt = doubt or _NEEDS_A_FLAG
        end = self._steps(steps, state)
        self._doubt = doubt
        return end

    def _doubt_about(self, test: Expression) -> str:
        variables = self._calls.variables
        if self._doubtful_calls:
            inherited = (self._doubtful_calls.get(part) for part in variables.sources(test))
            if doubt := next(filter(None, inherited), None):
                return doubt
        if self._frame.reacts_to_a_write and selects_rows(list(variables.sources(test))):
            return (
                f"{self._scope.qualified_name} acts only on some rows or changes, and the scan "
                "cannot tell whether this is one."
            )
        if name := variables.left_empty(test):
            return f"It depends on {name}, which seems to stay empty for this caller."
        return ""

    def _try(self, step: Try, state: State) -> State | None:
        def attempt() -> State | None:
            end, exits = self._catching(lambda: self._steps(step.body, state))
            failed = end or exits.get(Jump.RETURN)
            if step.handlers:
                failed = either(failed, exits.pop(Jump.RAISE, None))
            self._leave(exits, lambda each: each)
            # A handler runs after a failure, which has most likely ended what was pending.
            start = (failed or state)._replace(races=())
            start = start._replace(writes=tuple(w for w in start.writes if w.kind not in PENDING))
            end = self._steps(step.otherwise, end)
            for handler in step.handlers:
                end = either(end, self._steps(handler, start))
            return end

        if not step.final:
            return attempt()
        end, exits = self._catching(attempt)
        self._leave(exits, lambda each: self._steps(step.final, each))
        return self._steps(step.final, end)

    def _with(self, step: With, state: State) -> State | None:
        if reason := allowance(step.manager):
            outer, self._allowed_because = self._allowed_because, reason
            end = self._steps(step.body, state)
            self._allowed_because = outer
            return end
        opened = self._program.openers.of_block(step.manager, step.line, self._frame)
        return self._block(opened, step.body, state) if opened else self._steps(step.body, state)

    def _block(self, opened: Opened, body: Sequence[Step], state: State) -> State | None:
        transaction = opened.transaction
        is_inner = any(
            (t.layer, t.alias) == (transaction.layer, transaction.alias) for t in self._calls.blocks
        )
        first_race = len(self._program.races)
        self._calls.blocks.append(transaction)
        end, exits = self._catching(lambda: self._steps(body, NOTHING))
        self._calls.blocks.pop()
        if not is_inner:
            kept = either(end, either(exits.get(Jump.RETURN), exits.get(Jump.BREAK)))
            self._judge(opened, _with_raised(kept, exits.get(Jump.RAISE)), first_race)

        def close(inside: State) -> State:
            if opened.commits:
                for race in state.races:
                    race.commit = race.commit or transaction.opened_at
                inside = self._then(inside, _COMMIT)
            return self._then(state, inside)

        self._leave(exits, close)
        return end and close(end)

    def _judge(self, opened: Opened, inside: State, first_race: int) -> None:
        transaction = opened.transaction
        for sent in inside.sent.values():
            too_late = sent.after_the_response and (sent.ended or not opened.per_request)
            waits = sent.waits_for and any(
                each.alias == sent.waits_for for each in self._calls.blocks
            )
            if sent.enqueue in (YIELD, CALLBACK):
                self._calls.summary.note_holder(sent, transaction)
            elif not (too_late or waits) and (found := exposure(transaction, sent)):
                self._program.exposures.append(found)
        if transaction.layer is not DatabaseLayer.DJANGO:
            own = (r for r in self._program.races[first_race:] if r.sent.key in inside.sent)
            for race in (*inside.races, *own):
                race.in_a_block = True


def _suspected_at_a_commit(sent: Sent) -> Race | None:
    """A commit after an enqueue shows that something was pending, whatever the scan made of it."""
    is_settled = sent.raced or sent.ended or sent.waits_for is not None or sent.commit_before
    if is_settled or not (sent.writes and sent.enqueue.weight):
        return None
    write = sent.writes[0]
    return Race(
        sent, write, doubt=_WRITES_LATER if write.kind in PENDING else perhaps_a_write(write)
    )


def _with_raised(state: State | None, raised: State | None) -> State:
    """Adds the enqueues after which the code can only raise."""
    state = state or NOTHING
    if raised is None:
        return state
    failing = (
        s._replace(rolls_back=True) for key, s in raised.sent.items() if key not in state.sent
    )
    return state._replace(sent={**state.sent, **only(failing).sent})
