"""Every strategy against every fault, and the recommendation that follows from the cells."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from racekit.findings import ExitStatus, Kind
from racekit.lab import faults
from racekit.lab.experiment import Experiment
from racekit.lab.faults import Fault
from racekit.lab.outcomes import Outcome, Story
from racekit.lab.strategies import Strategy

_WITH_NO_FAILURE = (faults.NONE, faults.ROLLBACK, faults.SAVEPOINT_ROLLBACK)


@dataclass(frozen=True)
class Cell:
    scenario: str
    strategy: str
    fault: Fault
    outcome: Outcome
    story: Story | None = None
    """The worst schedule, if it was replayed."""

    @property
    def undecided(self) -> bool:
        outcome = self.outcome
        return outcome.applies and outcome.status is ExitStatus.INCONCLUSIVE


@dataclass(frozen=True)
class Choice:
    strategies: list[str]
    """They have the same cells."""
    leaves_open: dict[str, list[str]]
    """Each harm, and the faults that cause it."""


@dataclass(frozen=True)
class Recommendation:
    if_loss_is_tolerable: Choice | None
    if_it_is_not: Choice | None


def compute(
    experiment: Experiment,
    strategies: Sequence[Strategy],
    chosen: Sequence[Fault],
    limit: int,
    progress: Callable[[Cell], None],
) -> Iterator[Cell]:
    for strategy in strategies:
        for fault in chosen:
            outcome = experiment.explore(strategy, fault, limit=limit)
            progress(cell := Cell(experiment.bench.script.name, strategy.name, fault, outcome))
            yield cell


def harms(outcome: Outcome) -> list[str]:
    """The anomalies, with repeats told apart by whether a transaction could have stopped them."""
    named = [str(kind) for kind in outcome.anomalies if kind is not Kind.DUPLICATE]
    if Kind.DUPLICATE in outcome.anomalies:
        named.append("duplicate" if outcome.repeats_in_database else "duplicate outside")
    return named


def recommend(cells: Sequence[Cell]) -> Recommendation | None:
    """None unless every fault was tried."""
    if {cell.fault for cell in cells} != set(faults.FAULTS.values()):
        return None
    rows: dict[str, list[Cell]] = {}
    for cell in cells:
        rows.setdefault(cell.strategy, []).append(cell)
    groups: dict[object, Choice] = {}
    for name, row in rows.items():
        ordinary = [cell for cell in row if cell.fault in _WITH_NO_FAILURE]
        has_worker = any(c.outcome.applies for c in row if c.fault is faults.WORKER_CRASH)
        sound = not any(cell.outcome.witnesses for cell in ordinary)
        untried = any(
            c.undecided or (c.fault is faults.NONE and not c.outcome.applies) for c in row
        )
        if sound and has_worker and not untried:
            leaves_open: dict[str, list[str]] = {}
            for cell in row:
                for harm in harms(cell.outcome):
                    known = leaves_open.setdefault(harm, [])
                    known += [cell.fault.name] * (cell.fault.name not in known)
            groups.setdefault(repr(leaves_open), Choice([], leaves_open)).strategies.append(name)
    choices = sorted(groups.values(), key=_weight)
    durable = [choice for choice in choices if Kind.LOST not in choice.leaves_open]
    lossy = [choice for choice in choices if choice not in durable]
    # Where losing a job is tolerable, one that needs no table will do.
    return Recommendation(next(iter(lossy or durable), None), next(iter(durable), None))


def _weight(choice: Choice) -> tuple[bool, int]:
    return Kind.DUPLICATE in choice.leaves_open, sum(map(len, choice.leaves_open.values()))
