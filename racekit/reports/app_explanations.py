"""A finding on an application in plain sentences. Only its check says that there was harm."""

from __future__ import annotations

from racekit.findings import Kind
from racekit.lab.outcomes import LabFinding, is_harmed
from racekit.reports import explanations

CLEAN = "The check holds, and no job was published before its commit."

_CAUSES: dict[Kind | None, str] = {
    Kind.EARLY: "{} used the database before the code that enqueued it had committed.",
    Kind.PHANTOM: "{} was published for a write that was rolled back.",
    Kind.LOST: "The request committed, but {} was never delivered.",
    Kind.DUPLICATE: "{} was delivered again after its worker died.",
    Kind.LATENT: "{} was published while a write was uncommitted.",
}


def what_happened(finding: LabFinding) -> str:
    result = (
        f"The check fails: {finding.evidence.failed_check}"
        if is_harmed(finding)
        else "The check holds."
    )
    return f"{_CAUSES[finding.kind].format(finding.job)} {result}"


def unexplained(finding: LabFinding) -> str:
    return (
        f"In one order the check fails ({finding.evidence.failed_check}), yet no job was seen to "
        "run too soon. Look for jobs that get in each other's way. Under a fault, the check must "
        "also hold for a request that failed."
    )


def fix(finding: LabFinding) -> str:
    if finding.kind is Kind.DUPLICATE:
        return "Make the job safe to repeat, with an idempotency key for each outside effect."
    return explanations.fix(finding)
