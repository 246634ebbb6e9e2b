"""The result of `racekit doctor`."""

from __future__ import annotations

from dataclasses import asdict

from rich.table import Table
from rich.text import Text

from racekit.doctor.diagnosis import Diagnosis
from racekit.findings import JSON_SCHEMA
from racekit.reports.console import console, plain, print_table

_STYLES = {"ok": "green", "problem": "bold red", "unknown": "yellow"}


def as_json(diagnosis: Diagnosis) -> dict[str, object]:
    outruns = diagnosis.projection.peak_dead is None
    return {"schema": JSON_SCHEMA, **asdict(diagnosis), "outruns": outruns}


def show(diagnosis: Diagnosis) -> None:
    terminal = console()
    terminal.print(plain(diagnosis.subject, "bold"), soft_wrap=True)
    checks = Table(box=None, show_header=False, pad_edge=False)
    for check in diagnosis.checks:
        checks.add_row(Text(check.status, _STYLES[check.status]), check.name, plain(check.finding))
    print_table(terminal, checks)
    remedies = dict.fromkeys(check.remedy for check in diagnosis.checks if check.remedy)
    if remedies:
        terminal.print(Text("\nRemedies", "bold"))
    for remedy in remedies:
        terminal.print(plain(f"  {remedy}"), soft_wrap=True)

    terminal.print(Text("\nTable or broker?", "bold"))
    groups: dict[tuple[str, str], list[str]] = {}
    for placement in diagnosis.placements:
        groups.setdefault((placement.answer, placement.reason), []).append(placement.job)
    answers = Table(box=None, show_header=False, pad_edge=False)
    for (answer, reason), jobs in groups.items():
        answers.add_row(plain(", ".join(jobs), "cyan"), Text(answer, "bold"), reason)
    print_table(terminal, answers)
    if any(placement.atomic is None for placement in diagnosis.placements):
        terminal.print("Answer for each job with --atomic JOB or --independent JOB.")
