"""Chooses the tests that prove each finding, and sums their outcomes up, for either runner."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Generic, TypeVar

from racekit.findings import Certainty, Kind
from racekit.guard.guard import Guard
from racekit.guard.results import GuardFinding, Proof, ProofOutcome, Results, settle
from racekit.probes import outside, registry
from racekit.prove.copies.privacy import in_private, open_copies
from racekit.prove.copies.store import Copies
from racekit.prove.databases import CannotProve
from racekit.prove.proofs import cannot_run, prove
from racekit.prove.rerun import Rerun

MOST_TESTS_TRIED = 5
_HARMLESS = (ProofOutcome.WAITS_ON_LOCK, ProofOutcome.NO_DIFFERENCE)

Test = TypeVar("Test")


@dataclass
class _Candidate(Generic[Test]):
    finding: GuardFinding
    test: Test
    name: str
    needs_seed_rows: bool
    """It ran before any test had emptied the tables."""
    obstacle: str | None
    """Why it is no use, if that is known without running it."""
    repeats: int
    """How many earlier cases of its test function have reached the site."""
    proof: Proof | None = None


@dataclass
class _Site(Generic[Test]):
    candidates: list[_Candidate[Test]] = field(default_factory=list)
    names: set[str] = field(default_factory=set)
    functions: Counter[str] = field(default_factory=Counter)

    def chosen(self) -> list[_Candidate[Test]]:
        usable = [one for one in self.candidates if not one.obstacle]
        return usable or self.candidates[:1]

    @property
    def is_harmful(self) -> bool:
        return any(one.proof and one.proof.kind for one in self.candidates)


class Candidates(Generic[Test]):
    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._sites: dict[object, _Site[Test]] = {}

    @property
    def tests(self) -> list[Test]:
        return [one.test for site in self._sites.values() for one in site.chosen()]

    def __bool__(self) -> bool:
        return bool(self._sites)

    def consider(
        self,
        test: Test,
        name: str,
        results: Results,
        *,
        needs_seed_rows: bool,
        obstacle: str | None = None,
    ) -> None:
        """Keep, for each finding, a few tests in which it did not roll back."""
        for finding in results.unallowed:
            if finding.kind is not Kind.LATENT:
                continue
            site = self._sites.setdefault(finding.evidence.key, _Site())
            if name in site.names:
                continue
            site.names.add(name)
            why_not = obstacle
            if finding.certainty is not Certainty.PROVEN:
                why_not = (
                    "it skips the transaction that production opens. Go through the test client"
                )
            if not finding.evidence.is_job:
                why_not = "what leaves the transaction is no queue's job, so racekit cannot hold it"
            repeats = site.functions[function := name.partition("[")[0]]
            site.functions[function] += 1
            site.candidates.append(
                _Candidate(deepcopy(finding), test, name, needs_seed_rows, why_not, repeats)
            )
            # The cases of one parametrised function tend to give the same outcome.
            site.candidates.sort(key=lambda one: (bool(one.obstacle), one.repeats))
            del site.candidates[MOST_TESTS_TRIED:]

    def prove(self, run_again: Callable[[Test, Rerun], None], seeded: Copies | None) -> Results:
        """`seeded` has the databases as they were before the first test that emptied them."""
        for needs_seed_rows in (True, False):
            self._try(needs_seed_rows, run_again, seeded if needs_seed_rows else None)
        proven = Results()
        while self._sites:
            _, site = self._sites.popitem()
            settle(finding := site.chosen()[0].finding, _verdict(site))
            proven.add(finding)
        return proven

    def _due(self, needs_seed_rows: bool) -> Iterator[_Candidate[Test]]:
        for site in self._sites.values():
            for one in site.chosen():
                if one.obstacle:
                    one.proof = cannot_run(one.obstacle)
                elif one.needs_seed_rows is needs_seed_rows and not site.is_harmful:
                    yield one

    def _try(
        self, needs_seed_rows: bool, run_again: Callable[[Test, Rerun], None], copies: Copies | None
    ) -> None:
        if not list(self._due(needs_seed_rows)):
            return
        with ExitStack() as exits:
            exits.enter_context(registry.probing(outside.MAIL))
            try:
                privacy = exits.enter_context(in_private(exits.enter_context(open_copies(copies))))
            except CannotProve as obstacle:
                for one in self._due(needs_seed_rows):
                    one.proof = cannot_run(str(obstacle))
                return
            for one in self._due(needs_seed_rows):
                one.proof = prove(self._guard, one.finding, privacy, partial(run_again, one.test))


def _verdict(site: _Site[Test]) -> Proof:
    """Harm needs one test. Its absence needs them all, since each has other data."""
    tried = {one.name: one.proof for one in site.candidates if one.proof}
    proof = min(tried.values(), key=lambda one: one.precedence)
    tests = [name for name, other in tried.items() if other.outcome is proof.outcome]
    if proof.outcome not in _HARMLESS:
        tests = [name for name in tests if tried[name].words == proof.words]
    words = f"{proof.words} {'Shown by' if proof.kind else 'Tried with'} {', '.join(tests)}."
    if not proof.kind:
        others = [f"{name} gave {tried[name].outcome}" for name in tried if name not in tests]
        if others:
            words += f" {'; '.join(others)}."
        if len(tried) < len(site.names):
            words += f" Of the {len(site.names)} tests that reach it, the rest were not tried."
    return replace(proof, words=words, tests=tests)
