"""What the guard found, as plain data that survives the trip from an xdist worker."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any

from racekit.events import EventKind
from racekit.findings import Certainty, Kind, Moment
from racekit.rule.call_paths import CallPath
from racekit.rule.project import Place


class Outcome(StrEnum):
    """Of a proof, the most telling first."""

    EARLY = "early"
    PHANTOM = "phantom"
    WAITS_ON_LOCK = "waits-on-lock"
    NO_DIFFERENCE = "no-difference"
    REFUSED_CONNECTION = "refused-connection"
    CANNOT_RUN = "cannot-run"


@dataclass
class Proof:
    """What came of running the job itself."""

    outcome: Outcome
    words: str
    kind: Kind | None = None
    effect_lost: bool | None = None
    timeline: list[Moment] = field(default_factory=list)

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Proof:
        outcome, kind = Outcome(plain["outcome"]), plain["kind"] and Kind(plain["kind"])
        timeline = [
            Moment(**step | {"kind": EventKind(step["kind"])}) for step in plain["timeline"]
        ]
        return cls(outcome, plain["words"], kind, plain["effect_lost"], timeline)


@dataclass
class Violation:
    path: CallPath
    kind: Kind
    certainty: Certainty
    library: str
    calls: list[Place]
    """The line that enqueued, then the calls that led there."""
    opened_at: Place
    opened_by: str
    tables: list[str]
    notes: list[str]
    fix: str
    leaves_open: str
    allowed_because: str | None = None
    tests: list[str] = field(default_factory=list)
    proof: Proof | None = None

    def settle(self, proof: Proof) -> None:
        self.proof, self.kind = proof, proof.kind or self.kind

    @property
    def site(self) -> Place:
        return self.calls[0]

    @property
    def key(self) -> tuple[object, ...]:
        return self.path, self.site, self.allowed_because


@dataclass
class Advice:
    rule: str
    site: Place
    message: str
    tests: list[str] = field(default_factory=list)


@dataclass
class Results:
    enqueues: Counter[str] = field(default_factory=Counter)
    """By library."""
    outside: Counter[str] = field(default_factory=Counter)
    """Mail and HTTP, by category."""
    violations: dict[tuple[object, ...], Violation] = field(default_factory=dict)
    advice: dict[tuple[str, Place], Advice] = field(default_factory=dict)
    reached: set[tuple[str, int]] = field(default_factory=set)
    safe: set[tuple[str, str, str]] = field(default_factory=set)
    """The job, function and caller of each enqueue that broke no rule."""
    deferred: set[str] = field(default_factory=set)
    """Functions that registered a commit callback which never ran."""
    released: set[str] = field(default_factory=set)
    """Functions that registered one which did."""
    blind_spots: set[str] = field(default_factory=set)

    def __bool__(self) -> bool:
        return any(vars(self).values())

    @property
    def unallowed(self) -> list[Violation]:
        return [v for v in self.violations.values() if not v.allowed_because]

    def add(self, violation: Violation) -> None:
        known = self.violations.setdefault(violation.key, violation)
        if known is violation:
            return
        tests = known.tests + violation.tests
        tables = list(dict.fromkeys(known.tables + violation.tables))
        worst = min(known, violation, key=_gravity)
        worst.tests, worst.tables = tests, tables
        proofs = [proof for proof in (known.proof, violation.proof) if proof]
        if proofs:
            worst.settle(min(proofs, key=lambda proof: list(Outcome).index(proof.outcome)))
        self.violations[violation.key] = worst

    def advise(self, advice: Advice) -> None:
        known = self.advice.setdefault((advice.rule, advice.site), advice)
        if known is not advice:
            known.tests += advice.tests

    def merge(self, other: Results, test: str | None = None) -> None:
        self.enqueues.update(other.enqueues)
        self.outside.update(other.outside)
        for violation in other.violations.values():
            violation.tests = [test] if test else violation.tests
            self.add(violation)
        for advice in other.advice.values():
            advice.tests = [test] if test else advice.tests
            self.advise(advice)
        for name in _SETS:
            getattr(self, name).update(getattr(other, name))

    def to_plain(self) -> dict[str, Any]:
        return {
            "enqueues": dict(self.enqueues),
            "outside": dict(self.outside),
            # Through JSON, which turns enums and tuples into what xdist can carry.
            "violations": json.loads(json.dumps([asdict(v) for v in self.violations.values()])),
            "advice": [asdict(advice) for advice in self.advice.values()],
            **{name: sorted(getattr(self, name)) for name in _SETS},
        }

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Results:
        results = cls(Counter(plain["enqueues"]), Counter(plain["outside"]))
        for entry in plain["violations"]:
            typed = {
                "path": CallPath(*entry["path"]),
                "kind": Kind(entry["kind"]),
                "certainty": Certainty(entry["certainty"]),
                "calls": [Place(**call) for call in entry["calls"]],
                "opened_at": Place(**entry["opened_at"]),
                "proof": entry["proof"] and Proof.from_plain(entry["proof"]),
            }
            results.add(Violation(**entry | typed))
        for entry in plain["advice"]:
            results.advise(Advice(**entry | {"site": Place(**entry["site"])}))
        for name in _SETS:
            items = (tuple(item) if isinstance(item, list) else item for item in plain[name])
            setattr(results, name, set(items))
        return results


_SETS = ("reached", "safe", "deferred", "released", "blind_spots")


def _gravity(violation: Violation) -> tuple[int, int]:
    return list(Certainty).index(violation.certainty), list(Kind).index(violation.kind)
