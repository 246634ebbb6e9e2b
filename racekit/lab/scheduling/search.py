"""Chooses the order of steps: one fixed order, or every distinct order in turn."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from racekit.lab.scheduling.problems import Nondeterminism
from racekit.lab.scheduling.steps import LOCAL, Step

Ready = Mapping[str, Step]
Chooser = Callable[[Ready, Sequence[Step]], str]
"""Names the actor that takes the next step, given the steps taken so far."""


def one_at_a_time(ready: Ready, taken: Sequence[Step]) -> str:
    """Let each actor run as far as it can. Jobs then start after their enqueuer has ended."""
    return taken[-1].actor if taken and taken[-1].actor in ready else next(iter(ready))


def _lead(actor: str, taken: Sequence[Step]) -> int | None:
    """The actor's first step that others can notice."""
    noticed = (n for n, step in enumerate(taken) if step.actor == actor and step.footprint != LOCAL)
    return next(noticed, None)


def _waits(step: Step, ready: Ready, taken: Sequence[Step]) -> bool:
    return step.twin is not None and step.twin in ready and _lead(step.twin, taken) is None


@dataclass(slots=True)
class _Choice:
    ready: dict[str, str]
    actor: str
    asleep: dict[str, Step]
    """Steps whose every continuation from here is equivalent to an order already tried."""
    untried: list[str] = field(default_factory=list)


class Search:
    """A depth-first search that starts the scenario afresh for each order.

    With `reduce`, it is dynamic partial-order reduction with source sets and sleep sets
    (Abdulla, Aronis, Jonsson and Sagonas, 2014): after each run it finds the pairs of
    conflicting steps that could have come the other way round, and tries only those.

    Of two twins, the elder always touches the database first. An order in which the younger does
    is the same order with their names swapped.
    """

    def __init__(self, *, reduce: bool = True) -> None:
        self._reduce = reduce
        self._path: list[_Choice] = []
        self._first_new = 0
        self.redundant = False
        """Whether the current run has turned out equivalent to an earlier one."""

    def __call__(self, ready: Ready, taken: Sequence[Step]) -> str:
        if self._reduce:
            ready = {name: step for name, step in ready.items() if not _waits(step, ready, taken)}
        labels = {actor: step.label for actor, step in ready.items()}
        if len(taken) < len(self._path):
            choice = self._path[len(taken)]
            if choice.ready != labels:
                raise Nondeterminism.between(len(taken), choice.ready, labels)
            return choice.actor
        asleep = self._still_asleep(taken[-1]) if taken and not self.redundant else {}
        awake = {actor: step for actor, step in ready.items() if actor not in asleep}
        if self.redundant or not awake:
            self.redundant = True
            return one_at_a_time(ready, taken)
        actor = one_at_a_time(awake, taken)
        untried = [] if self._reduce else [other for other in ready if other != actor]
        self._path.append(_Choice(labels, actor, asleep, untried))
        return actor

    def advance(self, taken: Sequence[Step]) -> bool:
        """Learn from the run that has just ended. Returns whether an order is left to try."""
        if len(taken) < len(self._path):
            raise Nondeterminism.between(len(taken), self._path[len(taken)].ready, {})
        if self._reduce:
            self._reverse_races(taken[: len(self._path)])
        self.redundant = False
        while self._path:
            choice = self._path[-1]
            choice.asleep[choice.actor] = taken[len(self._path) - 1]
            if choice.untried:
                choice.actor = choice.untried.pop(0)
                self._first_new = len(self._path) - 1
                return True
            self._path.pop()
        return False

    def forget_after(self, steps: int) -> None:
        """The state after this many steps will not come again, so search the one that does."""
        del self._path[steps:]
        self._first_new = min(self._first_new, steps)

    def _still_asleep(self, last: Step) -> dict[str, Step]:
        if not self._reduce:
            return {}
        return {
            actor: step
            for actor, step in self._path[-1].asleep.items()
            if not step.footprint.conflicts(last.footprint)
        }

    def _reverse_races(self, steps: Sequence[Step]) -> None:
        before: list[int] = []  # For each step, the steps that happen before it, as a bit mask.
        for index, step in enumerate(steps):
            mask = 0
            if step.enabled_by is not None:
                mask = before[step.enabled_by] | 1 << step.enabled_by
            if step.twin and (lead := _lead(step.twin, steps[:index])) is not None:
                mask |= before[lead] | 1 << lead
            rivals = []
            for earlier in reversed(range(index)):
                if mask >> earlier & 1:
                    continue
                own = steps[earlier].actor == step.actor
                if own or steps[earlier].footprint.conflicts(step.footprint):
                    mask |= before[earlier] | 1 << earlier
                    if not own:
                        rivals.append(earlier)
            before.append(mask)
            if index >= self._first_new:
                for rival in rivals:
                    self._try_before(rival, index, steps, before)

    def _try_before(self, rival: int, index: int, steps: Sequence[Step], before: list[int]) -> None:
        """Make sure that some order has step `index` ahead of step `rival`."""
        movable = [k for k in range(rival + 1, index) if not before[k] >> rival & 1] + [index]
        moved = sum(1 << k for k in movable)
        starters = [steps[k].actor for k in movable if not before[k] & moved]
        choice = self._path[rival]
        if not any(actor in choice.asleep or actor in choice.untried for actor in starters):
            actor = steps[index].actor
            choice.untried.append(actor if actor in starters else starters[0])
