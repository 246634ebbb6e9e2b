"""Every strategy against every fault, and the recommendation that follows from the cells."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from racekit.findings import ExitStatus, Kind
from racekit.lab import faults
from racekit.lab.experiment import Experiment
from racekit.lab.exploration import tell_worst
from racekit.lab.faults import Fault
from racekit.lab.isolation import Isolation
from racekit.lab.outcomes import SearchResult, Story
from racekit.lab.strategies import Strategy

_WITH_NO_FAILURE = (faults.NONE, faults.ROLLBACK, faults.SAVEPOINT_ROLLBACK)


@dataclass(frozen=True)
class Cell:
    scenario: str
    strategy: str
    fault: Fault
    isolation: Isolation
    outcome: SearchResult
    story: Story | None = None
    """The worst schedule, if it was replayed."""

    @property
    def undecided(self) -> bool:
        outcome = self.outcome
        cut_short = not outcome.exhausted
        return outcome.applies and (cut_short or outcome.status is ExitStatus.INCONCLUSIVE)


@dataclass(frozen=True)
class Choice:
    strategies: list[str]
    """Strategies whose rows of the matrix are the same."""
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
    *,
    with_stories: bool = False,
) -> Iterator[Cell]:
    env = experiment.env
    for strategy, fault in itertools.product(strategies, chosen):
        outcome, story = experiment.explore(strategy, fault, limit=limit), None
        if with_stories:
            outcome, story = tell_worst(outcome, experiment.replay)
        yield Cell(env.script.name, strategy.name, fault, env.isolation, outcome, story)


def harms(outcome: SearchResult) -> list[str]:
    """The anomalies, with repeats told apart by whether a transaction could have stopped them."""
    named = [str(kind) for kind in outcome.anomalies if kind is not Kind.DUPLICATE]
    if Kind.DUPLICATE in outcome.anomalies:
        named.append("duplicate" if outcome.repeats_in_database else "duplicate outside")
    return named


def recommend(cells: Sequence[Cell]) -> Recommendation | None:
    """Which strategy to choose, or None unless every fault was tried."""
    if {cell.fault for cell in cells} != set(faults.FAULTS.values()):
        return None
    rows: dict[str, list[Cell]] = {}
    for cell in cells:
        rows.setdefault(cell.strategy, []).append(cell)
    groups: dict[object, Choice] = {}
    for name, row in rows.items():
        if _is_a_fix(row):
            gaps = _leaves_open(row)
            groups.setdefault(repr(gaps), Choice([], gaps)).strategies.append(name)
    choices = sorted(groups.values(), key=_weight)
    durable = [choice for choice in choices if Kind.LOST not in choice.leaves_open]
    lossy = [choice for choice in choices if choice not in durable]
    # Where losing a job is tolerable, prefer a strategy that needs no table.
    return Recommendation(next(iter(lossy or durable), None), next(iter(durable), None))


def _is_a_fix(row: Sequence[Cell]) -> bool:
    """Whether it has a worker, was tried in full, and is clean as long as nothing breaks."""
    has_worker = any(cell.outcome.applies for cell in row if cell.fault is faults.WORKER_CRASH)
    runs = all(cell.outcome.applies for cell in row if cell.fault is faults.NONE)
    sound = not any(cell.outcome.witnesses for cell in row if cell.fault in _WITH_NO_FAILURE)
    return has_worker and runs and sound and not any(cell.undecided for cell in row)


def _leaves_open(row: Sequence[Cell]) -> dict[str, list[str]]:
    gaps: dict[str, list[str]] = {}
    for cell in row:
        for harm in harms(cell.outcome):
            if cell.fault.name not in gaps.setdefault(harm, []):
                gaps[harm].append(cell.fault.name)
    return gaps


def _weight(choice: Choice) -> tuple[bool, int]:
    return Kind.DUPLICATE in choice.leaves_open, sum(map(len, choice.leaves_open.values()))
