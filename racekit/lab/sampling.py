"""`--search`: hypothesis draws workloads, schedules and faults, and shrinks what fails."""

from __future__ import annotations

import random
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import hypothesis
from hypothesis import strategies as draw
from hypothesis.configuration import set_hypothesis_home_dir
from hypothesis.errors import Flaky, NoSuchExample

from racekit.findings import Kind
from racekit.lab.experiment import Experiment
from racekit.lab.exploration import Progress
from racekit.lab.faults import NONE, Fault, Injector
from racekit.lab.outcomes import Schedule, SearchResult, tally
from racekit.lab.scheduling.problems import Deadlock, Hang, Nondeterminism
from racekit.lab.scheduling.search import Ready, one_at_a_time
from racekit.lab.scheduling.steps import Step
from racekit.lab.script_trial.trial import ScriptTrial
from racekit.lab.strategies import Strategy

MOST_REQUESTS = 3
_LATEST_CHANCE = 8

Case = tuple[int, dict[Fault, int], list[int]]
"""How many requests, at which of its chances each fault strikes, and who moves at each fork."""


class _Stop(BaseException):
    """Ends the search. Hypothesis would shrink an Exception, and each hang costs a time-out."""


def sample(
    experiment: Experiment,
    strategy: Strategy,
    faults: Sequence[Fault],
    *,
    seed: int,
    runs: int,
    wanted: Kind | None = None,
    progress: Progress[ScriptTrial] = lambda trial: None,
) -> SearchResult:
    """The outcome holds the smallest failure that was found, and is never exhaustive."""
    tried: list[Schedule] = []
    deadlocks: list[Deadlock] = []

    def fails(case: Case) -> bool:
        try:
            trial = _run(experiment, strategy, case)
        except Deadlock as deadlock:
            # Several requests can deadlock where one cannot. Other cases may still tell more.
            deadlocks.append(deadlock)
            return False
        except Hang as hang:
            raise _Stop(hang) from None
        tried.append(trial.schedule())
        progress(trial)
        kinds = {finding.kind for finding in tried[-1].findings}
        return wanted in kinds if wanted else bool(kinds - {None, Kind.LATENT})

    def schedules() -> Iterator[Schedule]:
        # Do the reference run now. If it failed under hypothesis, that would shrink the error.
        _ = experiment.reference
        try:
            case = _smallest(fails, faults, seed, runs)
        except KeyboardInterrupt:
            yield from tried
            raise
        if case:
            yield _run(experiment, strategy, case).schedule()
        else:
            yield from tried
            if deadlocks:
                raise deadlocks[-1]

    outcome = tally(schedules())
    return replace(outcome, schedules=len(tried), exhausted=False, example=None)


def _smallest(
    fails: Callable[[Case], bool], faults: Sequence[Fault], seed: int, runs: int
) -> Case | None:
    chances = {fault: draw.integers(1, _LATEST_CHANCE) for fault in faults if fault is not NONE}
    cases = draw.tuples(
        draw.integers(1, MOST_REQUESTS),
        draw.fixed_dictionaries({}, optional=chances),
        draw.lists(draw.integers(0, 3), max_size=60),
    )
    settings = hypothesis.settings(
        max_examples=runs,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
    )
    # It would keep its caches in the working directory.
    with tempfile.TemporaryDirectory(prefix="racekit_search") as home:
        set_hypothesis_home_dir(home)
        try:
            return hypothesis.find(cases, fails, settings=settings, random=random.Random(seed))
        except NoSuchExample:
            return None
        except _Stop as stop:
            raise stop.args[0] from None
        except Flaky:
            raise Nondeterminism.because("the same case went another way when run again") from None
        finally:
            set_hypothesis_home_dir(None)


def _run(experiment: Experiment, strategy: Strategy, case: Case) -> ScriptTrial:
    requests, chances, forks = case
    choices, seen = iter(forks), Counter[Fault]()

    def choose(ready: Ready, taken: Sequence[Step]) -> str:
        # Zero, which hypothesis shrinks towards, lets the same actor carry on.
        actors = list(ready)
        usual = actors.index(one_at_a_time(ready, taken))
        return actors[(usual + (next(choices, 0) if len(actors) > 1 else 0)) % len(actors)]

    def wanted(fault: Fault, point: str) -> bool:
        seen[fault] += 1
        return seen[fault] == chances[fault]

    injector = Injector(list(chances), wanted)
    return experiment.new_trial(strategy, injector, choose, requests=requests).run()
