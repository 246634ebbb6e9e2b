"""Orders to try where there are too many for all: likely ones, random ones, simpler ones."""

from __future__ import annotations

import itertools
import random
from collections import deque
from collections.abc import Iterable, Iterator, Sequence

from racekit.lab.scheduling.search import Chooser, Ready, one_at_a_time
from racekit.lab.scheduling.steps import LOCAL, Step


def at_once(ready: Ready, taken: Sequence[Step]) -> str:
    """Run each job to its end as soon as it is published: the textbook race."""
    return next(reversed(list(ready)))


def commits_last(ready: Ready, taken: Sequence[Step]) -> str:
    """Let everybody read before anybody commits, which is how an update gets lost."""
    return min(ready, key=lambda actor: bool(ready[actor].footprint.commits))


def writes_last(ready: Ready, taken: Sequence[Step]) -> str:
    """Like `commits_last`, but the first actor ends first, so that only its jobs overlap."""
    first = taken[0].actor if taken else None
    return min(ready, key=lambda actor: (actor != first, bool(ready[actor].footprint.locks)))


LIKELY = (at_once, commits_last, writes_last)


def guesses() -> Iterator[Chooser]:
    """The likely orders, and then random ones without end. They are the same in every run."""
    yield from LIKELY
    yield from map(_by_priority, itertools.count())


def _by_priority(seed: int) -> Chooser:
    """Actors run by random priorities, which now and then change.

    A coin tossed at each step would almost never hold one actor back for long.
    """
    dice = random.Random(seed)
    restlessness = dice.choice([0.02, 0.1, 0.4])
    priorities: dict[str, float] = {}

    def choose(ready: Ready, taken: Sequence[Step]) -> str:
        if taken and taken[-1].footprint != LOCAL and dice.random() < restlessness:
            del priorities[taken[-1].actor]
        return max(ready, key=lambda actor: priorities.setdefault(actor, dice.random()))

    return choose


def following(actors: Iterable[str]) -> Chooser:
    """Take these turns as far as they are possible, and then run the rest one at a time."""
    turns = deque(actors)

    def choose(ready: Ready, taken: Sequence[Step]) -> str:
        while turns:
            if (actor := turns.popleft()) in ready:
                return actor
        return one_at_a_time(ready, taken)

    return choose
