"""Which trials to run: every order with a fault at every point, or the one of a token."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from racekit.findings import Moment
from racekit.lab.faults import NONE, Fault, Injector, fault_named
from racekit.lab.outcomes import Schedule, SearchResult, Story, is_harmed, tally
from racekit.lab.scheduling import tokens
from racekit.lab.scheduling.problems import Nondeterminism, NotApplicable, Problem, TooManySchedules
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


def explore(
    new_trial: NewTrial[AnyTrial],
    fault: Fault,
    limit: int,
    progress: Progress[AnyTrial],
    *,
    reduce: bool = True,
) -> SearchResult:
    """Try every distinct order, with the fault at each point where it can strike."""

    def schedules() -> Iterator[Schedule]:
        for trial in every_schedule(new_trial, fault, limit, reduce=reduce):
            progress(trial)
            yield trial.schedule()

    return tally(schedules())


def every_schedule(
    new_trial: NewTrial[AnyTrial], fault: Fault, limit: int, *, reduce: bool = True
) -> Iterator[AnyTrial]:
    """The trials of every distinct order in which the fault struck, and at most `limit` of them."""

    def orders(injector: Callable[[], Injector]) -> Iterator[AnyTrial]:
        search, more, count = Search(reduce=reduce), True, 0
        while more:
            trial = new_trial(injector(), search).play()
            if not search.redundant:
                count = _one_more(count, limit)
                yield trial
            more = search.advance(trial.steps)

    if fault is NONE:
        yield from (trial.conclude() for trial in orders(Injector))
        return
    points: set[str] = set()
    struck = 0
    # An injector with no point never strikes, but lists the points where it could have.
    # Each of those then gets a search of its own.
    for survey in orders(partial(Injector, [fault])):
        for point in survey.injector.chances:
            if point not in points:
                points.add(point)
                for trial in orders(partial(Injector.at, {fault: point})):
                    if trial.injector.struck:
                        struck = _one_more(struck, limit)
                        yield trial.conclude()
        # A lagging replica has no point: it is there from the start.
        if survey.injector.struck:
            struck = _one_more(struck, limit)
            yield survey.conclude()
    if not struck:
        raise cannot_strike(fault)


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
    if token is None or outcome.problem:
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
