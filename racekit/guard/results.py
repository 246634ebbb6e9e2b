"""What the guard found, as plain data that survives the trip from an xdist worker."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from typing import Any

from racekit.events import EventKind
from racekit.findings import Certainty, Finding, Kind, Moment, rank
from racekit.rule.call_paths import CallPath
from racekit.rule.project import Place
from racekit.scan.fixing.results import Replacement


class ProofOutcome(StrEnum):
    """How a proof ended, the most telling first."""

    EARLY = "early"
    PHANTOM = "phantom"
    WAITS_ON_LOCK = "waits-on-lock"
    NO_DIFFERENCE = "no-difference"
    REFUSED_CONNECTION = "refused-connection"
    CANNOT_RUN = "cannot-run"


@dataclass
class Proof:
    """What came of running the job itself."""

    outcome: ProofOutcome
    words: str
    kind: Kind | None = None
    effect_lost: bool | None = None
    timeline: list[Moment] = field(default_factory=list)
    tests: list[str] = field(default_factory=list)
    """Those that gave this outcome. `words` names them too."""

    @property
    def precedence(self) -> tuple[bool, bool, int]:
        """The least stands. Harm needs one test, and its absence needs all that were tried."""
        harmless = self.outcome in (ProofOutcome.WAITS_ON_LOCK, ProofOutcome.NO_DIFFERENCE)
        return not self.kind, harmless, rank(self.outcome)

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Proof:
        outcome, kind = ProofOutcome(plain["outcome"]), plain["kind"] and Kind(plain["kind"])
        timeline = [
            Moment(**step | {"kind": EventKind(step["kind"])}) for step in plain["timeline"]
        ]
        return cls(outcome, plain["words"], kind, plain["effect_lost"], timeline, plain["tests"])


@dataclass
class GuardEvidence:
    path: CallPath
    library: str
    calls: list[Place]
    """The line that enqueued, then the calls that led there."""
    opener: Place
    opened_by: str
    tables: list[str]
    notes: list[str]
    fix: str
    leaves_open: str
    allowed_because: str | None = None
    tests: list[str] = field(default_factory=list)
    proof: Proof | None = None
    replacement: Replacement | None = None
    test_change: str = ""
    """What the tests will need once the fix is in."""
    is_job: bool = True
    """False for mail, a request, a change to a cache, and work that stays in the process."""

    @property
    def calls_in_transaction(self) -> list[Place]:
        """The calls, out as far as the function that opened the transaction if it is among them."""
        inside = [n for n, call in enumerate(self.calls, 1) if call.name == self.opener.name]
        return self.calls[: max(inside, default=None)]

    @property
    def key(self) -> tuple[object, ...]:
        """Equal for the findings of different tests that are reported as one."""
        return self.path, self.calls[0], self.allowed_because

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> GuardEvidence:
        typed: dict[str, Any] = {
            "path": CallPath(*plain["path"]),
            "calls": [Place(**call) for call in plain["calls"]],
            "opener": Place(**plain["opener"]),
            "proof": plain["proof"] and Proof.from_plain(plain["proof"]),
            "replacement": plain["replacement"] and Replacement(**plain["replacement"]),
        }
        return cls(**plain | typed)


GuardFinding = Finding[GuardEvidence]


def guard_finding(kind: Kind, certainty: Certainty, evidence: GuardEvidence) -> GuardFinding:
    job, site = evidence.path.job, evidence.calls[0]
    return Finding(kind, certainty, job, evidence, site=site, opened_at=evidence.opener)


def settle(finding: GuardFinding, proof: Proof) -> None:
    """Add what a proof showed to the finding."""
    finding.evidence.proof = proof
    if finding.kind is Kind.PHANTOM and proof.kind is Kind.EARLY:
        # One test saw it roll back. The proof's timeline, of another that commits, would clash.
        if proof.timeline:
            words = f"Where the transaction commits, the job can also be early. {proof.words}"
            finding.evidence.proof = replace(proof, words=words, timeline=[])
        return
    finding.kind, finding.effect_lost = proof.kind or finding.kind, proof.effect_lost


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
    findings: dict[tuple[object, ...], GuardFinding] = field(default_factory=dict)
    advice: dict[tuple[str, Place], Advice] = field(default_factory=dict)
    reached: set[tuple[str, int]] = field(default_factory=set)
    safe: set[tuple[str, ...]] = field(default_factory=set)
    """The `CallPath`s that were seen to break no rule."""
    deferred: set[tuple[str, ...]] = field(default_factory=set)
    """Those of commit callbacks that never ran, and could not be read."""
    blind_spots: set[str] = field(default_factory=set)

    def __bool__(self) -> bool:
        return any(vars(self).values())

    @property
    def unallowed(self) -> list[GuardFinding]:
        return [one for one in self.findings.values() if not one.evidence.allowed_because]

    def add(self, finding: GuardFinding) -> None:
        """Of two findings with one key, keep the worse, with the tests and tables of both."""
        known = self.findings.setdefault(finding.evidence.key, finding)
        if known is finding:
            return
        old, new = known.evidence, finding.evidence
        worst = min(known, finding, key=lambda one: (rank(one.certainty), rank(one.kind)))
        worst.evidence.tests = old.tests + new.tests
        worst.evidence.tables = list(dict.fromkeys(old.tables + new.tables))
        worst.evidence.test_change = old.test_change or new.test_change
        if proofs := [proof for proof in (old.proof, new.proof) if proof]:
            settle(worst, min(proofs, key=lambda proof: proof.precedence))
        self.findings[new.key] = worst

    def advise(self, advice: Advice) -> None:
        known = self.advice.setdefault((advice.rule, advice.site), advice)
        if known is not advice:
            known.tests += advice.tests

    def merge(self, other: Results, test: str | None = None) -> None:
        self.enqueues.update(other.enqueues)
        self.outside.update(other.outside)
        for finding in other.findings.values():
            finding.evidence.tests = [test] if test else finding.evidence.tests
            self.add(finding)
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
            "findings": json.loads(json.dumps([asdict(one) for one in self.findings.values()])),
            "advice": [asdict(advice) for advice in self.advice.values()],
            **{name: json.loads(json.dumps(sorted(getattr(self, name)))) for name in _SETS},
        }

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Results:
        results = cls(Counter(plain["enqueues"]), Counter(plain["outside"]))
        for entry in plain["findings"]:
            evidence = GuardEvidence.from_plain(entry["evidence"])
            finding = guard_finding(Kind(entry["kind"]), Certainty(entry["certainty"]), evidence)
            finding.effect_lost = entry["effect_lost"]
            results.add(finding)
        for entry in plain["advice"]:
            results.advise(Advice(**entry | {"site": Place(**entry["site"])}))
        for name in _SETS:
            items = (tuple(item) if isinstance(item, list) else item for item in plain[name])
            setattr(results, name, set(items))
        return results


_SETS = ("reached", "safe", "deferred", "blind_spots")
