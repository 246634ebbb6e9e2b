"""Which schedules to run: every order with a fault at every point, or the one of a token."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Protocol, TypeVar

from racekit.findings import Moment
from racekit.lab.faults import NONE, Fault, Injector, fault_named
from racekit.lab.scheduling import tokens
from racekit.lab.scheduling.problems import NotApplicable, TooManySchedules
from racekit.lab.scheduling.search import Chooser, Ready, Search
from racekit.lab.scheduling.steps import Step

Gate = Callable[[Sequence[Moment]], None]
"""Called before each step of a replay, with the timeline so far."""


class Finished(Protocol):
    injector: Injector

    @property
    def steps(self) -> Sequence[Step]: ...


AnyTrial = TypeVar("AnyTrial", bound=Finished)


def every_schedule(
    run: Callable[[Injector, Chooser], AnyTrial], fault: Fault, limit: int, *, reduce: bool = True
) -> Iterator[AnyTrial]:
    """The trials of every distinct order in which the fault struck, and at most `limit` of them."""

    def orders(injector: Callable[[], Injector]) -> Iterator[AnyTrial]:
        search, more, count = Search(reduce=reduce), True, 0
        while more:
            trial = run(injector(), search)
            if not search.redundant:
                count = _one_more(count, limit)
                yield trial
            more = search.advance(trial.steps)

    if fault is NONE:
        yield from orders(Injector)
        return
    points: set[str] = set()
    struck = 0
    # With no point given, the orders show where the fault could strike.
    for survey in orders(partial(Injector, [fault])):
        for point in survey.injector.chances:
            if point not in points:
                points.add(point)
                for trial in orders(partial(Injector.at, {fault: point})):
                    if trial.injector.struck:
                        struck = _one_more(struck, limit)
                        yield trial
        # A lagging replica has no point: it is there from the start.
        if survey.injector.struck:
            struck = _one_more(struck, limit)
            yield survey
    if not struck:
        raise cannot_strike(fault)


def one_schedule(
    run: Callable[[Injector, Chooser], AnyTrial],
    token: tokens.Token,
    before_step: Callable[[], None],
) -> AnyTrial:
    follow = tokens.Replay(token)

    def choose(ready: Ready, taken: Sequence[Step]) -> str:
        before_step()
        return follow(ready, taken)

    trial = run(Injector.at({fault_named(name): point for name, point in token.faults}), choose)
    if tokens.digest(trial.steps) != token.digest:
        raise tokens.WrongToken
    return trial


def cannot_strike(fault: Fault) -> NotApplicable:
    return NotApplicable(f"the fault {fault.name} needs {fault.needs}")


def _one_more(count: int, limit: int) -> int:
    if count >= limit:
        raise TooManySchedules
    return count + 1
