"""Which trials to run: every order with a fault at every point, or the one of a token."""

from __future__ import annotations

import random
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Generic, TypeVar

from racekit.findings import Kind, Moment
from racekit.lab.faults import NONE, Fault, Injector, fault_named
from racekit.lab.outcomes import Schedule, SearchResult, Story, is_harmed, is_unexplained, tally
from racekit.lab.plan import HARMS
from racekit.lab.scheduling import tokens
from racekit.lab.scheduling.guesses import LIKELY, following, guesses
from racekit.lab.scheduling.problems import (
    Contention,
    Nondeterminism,
    NotApplicable,
    Problem,
    StoppedAtFinding,
    TooManySchedules,
)
from racekit.lab.scheduling.search import Chooser, Ready, Search
from racekit.lab.scheduling.steps import Step
from racekit.lab.scheduling.tokens import Token, WrongToken
from racekit.lab.trial import Trial

Gate = Callable[[Sequence[Moment]], None]
"""Called before each step of a replay, with the timeline so far."""


AnyTrial = TypeVar("AnyTrial", bound=Trial[Any])
NewTrial = Callable[[Injector, Chooser], AnyTrial]
"""Makes a trial that has not been played yet, of a script or of an application."""

Progress = Callable[[AnyTrial], None]
Replayer = Callable[[Token], Story]

SMALL = 400
"""A space of this many orders is searched whole, so that every kind in it is listed."""
_FEW = 8
_CROWD = 6
"""With more actors than this, a space is small only if it has a few orders."""
_ORDERS_PER_GUESS = 10
_TRIES_AT_ONE_WINNER, _TRIES_AT_ONE_ORDER = 5, 20


def explore(
    new_trial: NewTrial[AnyTrial],
    fault: Fault,
    limit: int,
    progress: Progress[AnyTrial],
    *,
    reduce: bool = True,
    stop_at: Collection[Kind] = HARMS,
) -> SearchResult:
    """Try every distinct order, with the fault at each point where it can strike.

    A search that is not small ends at its first finding of a kind in `stop_at`.
    """

    def schedules() -> Iterator[Schedule]:
        small = SMALL if stop_at else None
        for trial in every_schedule(
            new_trial, fault, limit, reduce=reduce, small=small, stop_at=stop_at
        ):
            progress(trial)
            yield trial.schedule()

    return tally(schedules())


def every_schedule(
    new_trial: NewTrial[AnyTrial],
    fault: Fault,
    limit: int,
    *,
    reduce: bool = True,
    small: int | None = _FEW,
    stop_at: Collection[Kind] = (),
) -> Iterator[AnyTrial]:
    """The trials of every distinct order in which the fault struck, up to `limit` of them.

    A depth-first search varies the end of a schedule first, and may never reach its start. So
    after `small` orders, or else at the limit, it also guesses: the likely orders, and then one
    random order for every ten. A guess is yielded only if it shows a new harm, and is shrunk first.
    """
    guesser, seen = _Guesser(new_trial, fault), set[_Harm]()

    def guess(total: int) -> Iterator[AnyTrial]:
        while guesser.count < total and not found():
            if failing := guesser.try_one(seen):
                seen.update(_harms(failing))
                yield failing

    def found() -> bool:
        return any(kind in stop_at for kind, _ in seen)

    try:
        for played, trial in enumerate(_distinct(new_trial, fault, limit, reduce), 1):
            guesser.learn(trial)
            if played == 1 and small and len(trial.actors) > _CROWD:
                small = _FEW
            if fault is NONE or trial.injector.struck:
                trial.conclude()
                if small:
                    seen.update(_harms(trial))
                yield trial
            if small and played > small:
                yield from guess(len(LIKELY) + (played - small) // _ORDERS_PER_GUESS)
                if found():
                    raise StoppedAtFinding(guesser.harmless)
    except StoppedAtFinding:
        raise
    except (TooManySchedules, Contention) as obstacle:
        yield from guess(limit // _ORDERS_PER_GUESS)
        raise (StoppedAtFinding if found() else type(obstacle))(guesser.harmless) from None


def _distinct(
    new_trial: NewTrial[AnyTrial], fault: Fault, limit: int, reduce: bool
) -> Iterator[AnyTrial]:
    """Played trials, including those in which the fault did not strike."""
    points: set[str] = set()
    struck = 0

    def orders(injector: Callable[[], Injector]) -> Iterator[AnyTrial]:
        nonlocal struck
        search, more, count = Search(reduce=reduce), True, 0
        while more:
            trial = _play_insistently(lambda: new_trial(injector(), search), search)
            if not search.redundant:
                count = _one_more(count, limit)
                if trial.injector.struck:
                    struck = _one_more(struck, limit)
                yield trial
            more = search.advance(trial.steps)

    if fault is NONE:
        yield from orders(Injector)
        return
    # An injector with no point never strikes, but lists the points where it could have.
    # Each of those then gets a search of its own. A lagging replica is there from the start.
    for survey in orders(partial(Injector, [fault])):
        yield survey
        for point in survey.injector.chances:
            if point not in points:
                points.add(point)
                yield from orders(partial(Injector.at, {fault: point}))
    if not struck:
        raise cannot_strike(fault)


def _play_insistently(new_trial: Callable[[], AnyTrial], search: Search) -> AnyTrial:
    """Try again if the server gave a lock to another of its waiters than before.

    Nothing is lost by that: the search also tries the order in which either waits alone.
    """
    for tries in range(1, _TRIES_AT_ONE_ORDER + 1):
        trial = new_trial()
        try:
            return trial.play()
        except Nondeterminism:
            if not trial.scheduler.contested:
                raise
        # Then it was the earlier run that went the rare way.
        if tries % _TRIES_AT_ONE_WINNER == 0:
            search.forget_after(len(trial.steps))
    raise Contention


_Harm = tuple[Kind | None, bool]


def _harms(trial: Trial[Any]) -> set[_Harm]:
    findings = trial.schedule().findings
    return {(one.kind, is_harmed(one)) for one in findings if one.kind or is_unexplained(one)}


class _Guesser(Generic[AnyTrial]):
    def __init__(self, new_trial: NewTrial[AnyTrial], fault: Fault) -> None:
        self._new_trial, self._fault = new_trial, fault
        self._orders, self._dice = guesses(), random.Random(0)
        self._points: dict[str, None] = {}
        self.count = 0
        self.harmless = 0
        """The guesses that were judged and showed nothing new."""

    def learn(self, trial: AnyTrial) -> None:
        self._points.update(dict.fromkeys(trial.injector.chances))

    def try_one(self, seen: set[_Harm]) -> AnyTrial | None:
        """A shrunk trial, if the next guess shows a harm that is not among those seen."""
        self.count += 1
        point = self._dice.choice(list(self._points)) if self._points else None
        if (trial := self._run(point, next(self._orders))) is None:
            return None
        if new := _harms(trial) - seen - {(Kind.LATENT, False)}:
            return self._shrink(trial, point, new)
        self.harmless += 1
        return None

    def _shrink(self, trial: AnyTrial, point: str | None, harms: set[_Harm]) -> AnyTrial:
        """Send as many actors as possible to the back, where they run one at a time."""
        turns, kept = [step.actor for step in trial.steps], trial.actors[1:]
        size = len(kept)
        while size > 1:
            size = (size + 1) // 2
            for start in reversed(range(0, len(kept), size)):
                fewer = kept[:start] + kept[start + size :]
                ahead = {trial.actors[0], *fewer}
                with suppress(Problem):
                    simpler = self._run(point, following(one for one in turns if one in ahead))
                    if simpler and harms <= _harms(simpler):
                        trial, kept = simpler, fewer
        return trial

    def _run(self, point: str | None, choose: Chooser) -> AnyTrial | None:
        if self._fault is NONE:
            return self._new_trial(Injector(), choose).run()
        injector = Injector.at({self._fault: point}) if point else Injector([self._fault])
        trial = self._new_trial(injector, choose).play()
        return trial.conclude() if injector.struck else None


def one_schedule(
    new_trial: NewTrial[AnyTrial], token: Token, gate: Gate = lambda moments: None
) -> AnyTrial:
    """The trial that a token describes."""
    follow = tokens.Replay(token)

    def choose(ready: Ready, taken: Sequence[Step]) -> str:
        gate(trial.narrator.moments)
        return follow(ready, taken)

    points = {fault_named(name): point for name, point in token.faults}
    trial = new_trial(Injector.at(points), choose)
    if tokens.digest(trial.play().steps) != token.digest:
        raise WrongToken
    return trial.conclude()


def cannot_strike(fault: Fault) -> NotApplicable:
    return NotApplicable(f"the fault {fault.name} needs {fault.needs}")


def _one_more(count: int, limit: int) -> int:
    if count >= limit:
        raise TooManySchedules
    return count + 1


def outcome_of(token: Token, replay: Replayer) -> SearchResult:
    # The replay runs inside `tally`, which turns a hang or a deadlock into the result's problem.
    return tally(story.schedule for story in map(replay, [token]))


def tell_worst(outcome: SearchResult, replay: Replayer) -> tuple[SearchResult, Story | None]:
    """Replay the worst schedule to get its timeline.

    If it goes another way this time, there is no story, and the outcome says why.
    """
    token = outcome.witnesses[0].token if outcome.witnesses else outcome.example
    # After Ctrl-C the user wants an answer now, and the server may have got the signal too.
    if token is None or outcome.problem or outcome.interrupted:
        return outcome, None
    problem: Problem = Nondeterminism.because(
        "the same schedule went another way when it was run again"
    )
    try:
        story = replay(token)
        if _worst(tally([story.schedule])) == _worst(outcome):
            return outcome, story
    except WrongToken:
        pass
    except Problem as met:
        problem = met
    return replace(outcome, exhausted=False, problem=problem), None


def _worst(outcome: SearchResult) -> tuple[object, bool] | None:
    if not outcome.witnesses:
        return None
    finding = outcome.witnesses[0].finding
    return finding.kind, is_harmed(finding)
