"""Scores `racekit analyze` against the ground truth of the sample logs.

python benchmarks/accuracy.py [DIRECTORY_OF_CASES]
"""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from racekit.findings import Certainty, Kind
from racekit.logs import analyze
from racekit.logs.analysis import LogFinding

SAMPLES = Path(__file__).parents[1] / "tests" / "logs" / "samples"
_WORKER_LOGS = ("celery.log", "sidekiq.log", "sidekiq.jsonl")
_KIND_OF_LABEL = {"raced": Kind.EARLY, "latent": Kind.LATENT, "phantom": Kind.PHANTOM}


@dataclass(frozen=True)
class Judged:
    """One job's truth, and what the analysis said of it."""

    job_id: str
    label: str
    scenario: str
    finding: LogFinding | None
    rollback_is_unlogged: bool

    @property
    def kind(self) -> Kind | None:
        return self.finding.kind if self.finding else None

    @property
    def certainty(self) -> Certainty | None:
        return self.finding.certainty if self.finding else None

    @property
    def contradicts_truth(self) -> bool:
        if self.label == "safe":
            return self.certainty in {Certainty.PROVEN, Certainty.LIKELY}
        if self.certainty is not Certainty.PROVEN or self.kind is _KIND_OF_LABEL[self.label]:
            return False
        # A job that raced, or whose write was undone, was also published before any commit.
        return self.kind is not Kind.LATENT and not (
            self.rollback_is_unlogged and self.kind is Kind.EARLY
        )


@dataclass(frozen=True)
class Score:
    jobs: Sequence[Judged]
    strays: Sequence[LogFinding]
    """Findings that name no job of the truth, or one that another finding has named."""

    def labelled(self, label: str) -> list[Judged]:
        return [job for job in self.jobs if job.label == label]

    @property
    def found(self) -> int:
        return sum(job.kind is Kind.EARLY for job in self.labelled("raced"))

    @property
    def flagged(self) -> int:
        counted = [job for job in self.jobs if not job.rollback_is_unlogged]
        return sum(each.kind is Kind.EARLY for each in [*counted, *self.strays])

    @property
    def recall(self) -> float:
        return self.found / max(len(self.labelled("raced")), 1)

    @property
    def at_risk(self) -> float:
        """The share of raced jobs that are findings at risk, of whatever kind."""
        raced = self.labelled("raced")
        return sum(bool(job.finding and job.finding.at_risk) for job in raced) / max(len(raced), 1)

    @property
    def precision(self) -> float:
        return self.found / max(self.flagged, 1)

    @property
    def proven(self) -> float:
        raced = self.labelled("raced")
        verdicts = [(job.kind, job.certainty) for job in raced]
        return verdicts.count((Kind.EARLY, Certainty.PROVEN)) / max(len(raced), 1)

    @property
    def wrong(self) -> list[Judged]:
        return [job for job in self.jobs if job.contradicts_truth]


def cases(directory: Path = SAMPLES) -> list[Path]:
    return sorted(truth.parent for truth in directory.glob("*/truth.json"))


def logs_of(case: Path) -> list[Path]:
    return sorted(path for path in case.iterdir() if path.name != "truth.json")


def inputs_of(case: Path) -> dict[str, list[Path]]:
    """The ways of giving a case to racekit, by name."""
    logs = logs_of(case)
    worker = [path for path in logs if path.name in _WORKER_LOGS]
    destinations = {path.name: [path, *worker] for path in logs if path.stem == "postgresql"}
    return {"all files": logs, **destinations, "worker alone": worker}


def score(case: Path, logs: Sequence[Path]) -> Score:
    truth = json.loads((case / "truth.json").read_text())
    unclaimed = list(analyze(logs).findings)
    jobs = []
    for job in truth["jobs"]:
        ids = {job["job_id"], job["jid"]} - {None}
        finding = next((each for each in unclaimed if each.job_id in ids), None)
        if finding:
            unclaimed.remove(finding)
        unlogged = truth["case"] == "structlog_causal" and job["scenario"] == "savepoint_rollback"
        jobs.append(Judged(job["job_id"], job["label"], job["scenario"], finding, unlogged))
    return Score(jobs, unclaimed)


def main() -> None:
    print("| Case | Input | Recall | Precision | Raced and proven | Wrongly sure |")
    print("|---|---|---|---|---|---|")
    for case in cases(*map(Path, sys.argv[1:2])):
        for name, logs in inputs_of(case).items():
            if not logs:
                continue
            result = score(case, logs)
            print(
                f"| `{case.name}` | {name} "
                f"| {result.recall:.0%} ({result.found}/{len(result.labelled('raced'))}) "
                f"| {result.precision:.0%} ({result.found}/{result.flagged}) "
                f"| {result.proven:.0%} | {len(result.wrong)} |"
            )


if __name__ == "__main__":
    main()
