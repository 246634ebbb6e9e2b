"""A verdict on an application in plain sentences. Only its check says that there was harm."""

from __future__ import annotations

from racekit.findings import Kind
from racekit.lab.outcomes import Verdict
from racekit.reports import explanations

CLEAN = "The check holds, and no job was published before its commit."

_CAUSES: dict[Kind | None, str] = {
    Kind.EARLY: "{} used the database before the code that enqueued it had committed.",
    Kind.PHANTOM: "{} was published for a write that was rolled back.",
    Kind.LOST: "The request committed, but {} was never delivered.",
    Kind.DUPLICATE: "{} was delivered again after its worker died.",
    Kind.LATENT: "{} was published while a write was uncommitted.",
}


def what_happened(verdict: Verdict) -> str:
    result = f"The check fails: {verdict.failed_check}" if verdict.harmed else "The check holds."
    return f"{_CAUSES[verdict.kind].format(verdict.job)} {result}"


def unexplained(verdict: Verdict) -> str:
    return (
        f"In one order the check fails ({verdict.failed_check}), yet no job was seen to run too "
        "soon. Look for jobs that get in each other's way. Under a fault, the check must also "
        "hold for a request that failed."
    )


def fix(verdict: Verdict) -> str:
    if verdict.kind is Kind.DUPLICATE:
        return "Make the job safe to repeat, with an idempotency key for each outside effect."
    return explanations.fix(verdict)
