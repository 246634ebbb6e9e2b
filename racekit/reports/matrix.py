"""The strategy matrix, for the terminal, as Markdown and as JSON."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from rich import box
from rich.table import Table
from rich.text import Text

from racekit.findings import JSON_SCHEMA, Kind
from racekit.lab.isolation import Isolation
from racekit.lab.matrix import Cell, Choice, harms, recommend
from racekit.reports.console import console, plain
from racekit.text import count

NOT_APPLICABLE, UNDECIDED = "-", "?"
_SHORT = {"duplicate": "dup", "duplicate outside": "dup-out"}
_HEADINGS = {
    "rollback": "roll-\nback",
    "savepoint-rollback": "save-\npoint",
    "crash-after-commit": "crash\nafter\ncommit",
    "replica-lag": "repl.\nlag",
}
_STYLES = {"clean": "green", "latent": "yellow", "dup-out": "yellow", NOT_APPLICABLE: "dim"}
_HARMS = {
    "lost": "the job is lost",
    "stale": "the job reads the old state",
    "violation": "the check fails",
    "duplicate": "its database effects can repeat",
    "duplicate outside": "an outside effect such as mail can repeat",
}
LEGEND = (
    "dup: a database effect repeats. dup-out: only an outside effect, such as mail, repeats. "
    "-: the fault cannot apply."
)

Rows = dict[str, list[Cell]]


def words(cell: Cell) -> list[str]:
    outcome = cell.outcome
    if not outcome.applies:
        return [NOT_APPLICABLE]
    if found := harms(outcome):
        short = [_SHORT.get(harm, harm) for harm in found]
        return short if outcome.exhausted else [*short, UNDECIDED]
    return [UNDECIDED if cell.undecided else "latent" if outcome.tally[Kind.LATENT] else "clean"]


def tables(cells: Sequence[Cell]) -> dict[str, Rows]:
    grouped: dict[str, Rows] = {}
    for cell in cells:
        grouped.setdefault(cell.scenario, {}).setdefault(cell.strategy, []).append(cell)
    return grouped


def command(cell: Cell) -> str:
    options = ["--strategy", cell.strategy, "--fault", cell.fault.name]
    if cell.isolation is not Isolation.READ_COMMITTED:
        options += ["--isolation", cell.isolation]
    return shlex.join(["racekit", "run", cell.scenario, *options])


def as_json(cells: Sequence[Cell]) -> dict[str, object]:
    recommendation = recommend(cells)
    return {
        "schema": JSON_SCHEMA,
        "cells": [
            {
                "scenario": cell.scenario,
                "strategy": cell.strategy,
                "fault": cell.fault.name,
                "applies": cell.outcome.applies,
                "reason": cell.outcome.not_applicable or doubt_about(cell),
                "schedules": cell.outcome.schedules,
                "exhausted": cell.outcome.exhausted and cell.outcome.applies,
                "anomalies": cell.outcome.anomalies,
                "repeats_in_database": cell.outcome.repeats_in_database,
                "replays": {
                    w.finding.kind or "unexplained": str(w.token)
                    for w in cell.outcome.witnesses[::-1]
                },
                "command": command(cell),
            }
            for cell in cells
        ],
        "recommendation": recommendation and asdict(recommendation),
    }


def show(cells: Sequence[Cell]) -> None:
    terminal = console()
    for scenario, rows in tables(cells).items():
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=0)
        table.add_column(plain(scenario), overflow="fold", style="bold")
        for cell in next(iter(rows.values())):
            name = cell.fault.name
            table.add_column(_HEADINGS.get(name, name.replace("-", "\n")), no_wrap=True)
        for strategy, row in rows.items():
            texts = ([Text(w, _STYLES.get(w, "red")) for w in words(cell)] for cell in row)
            table.add_row(plain(strategy), *map(Text("\n").join, texts))
        terminal.print(table, "", sep="")
    terminal.print(LEGEND)
    for note in notes(cells):
        terminal.print(plain(note, "yellow"))
    for title, advice in recommendations(cells):
        terminal.print(Text(f"\n{title}: ", "bold") + plain(advice))
    schedules = count(sum(cell.outcome.schedules for cell in cells), "schedule")
    example = next((cell for cell in cells[::-1] if cell.outcome.anomalies), cells[0])
    terminal.print(f"\nRan {schedules}. Any cell shows its own, as in:")
    terminal.print(plain(f"  {command(example)}"), soft_wrap=True)


def as_markdown(cells: Sequence[Cell]) -> str:
    def row(*texts: str) -> str:
        return f"| {' | '.join(map(_escaped, texts))} |"

    lines = ["# Strategies against faults", "", "Written by `racekit matrix --markdown FILE`."]
    for scenario, rows in tables(cells).items():
        faults = [cell.fault.name for cell in next(iter(rows.values()))]
        lines += ["", row(scenario, *faults), "|" + "---|" * (len(faults) + 1)]
        lines += [row(name, *(", ".join(words(c)) for c in own)) for name, own in rows.items()]
    for paragraph in (LEGEND, *notes(cells)):
        lines += ["", _escaped(paragraph)]
    for title, advice in recommendations(cells):
        lines += ["", f"**{title}:** {_escaped(advice)}"]
    return "\n".join(lines) + "\n"


def notes(cells: Sequence[Cell]) -> Iterator[str]:
    """What the table cannot say: why a cell is undecided, or cannot apply for an unusual reason."""
    reasons = (cell.outcome.not_applicable or "the fault" for cell in cells)
    for reason in dict.fromkeys(r for r in reasons if not r.startswith("the fault")):
        yield f"Some cells cannot apply: {reason}."
    for cell in cells:
        if doubt := doubt_about(cell):
            yield f"{UNDECIDED} {cell.scenario}, {cell.strategy}, {cell.fault.name}: {doubt}"


def recommendations(cells: Sequence[Cell]) -> Iterator[tuple[str, str]]:
    if recommendation := recommend(cells):
        yield "If losing a job is tolerable", _advice(recommendation.if_loss_is_tolerable)
        yield "If it is not", _advice(recommendation.if_it_is_not)


def _advice(choice: Choice | None) -> str:
    if choice is None:
        return "none of the strategies that were run will do."
    first, *others = choice.strategies
    same = f" (or {', '.join(others)})" if others else ""
    gaps = [
        f"{_HARMS.get(harm, harm)} under {' or '.join(faults)}"
        for harm, faults in choice.leaves_open.items()
    ]
    return f"use {first}{same}. " + (
        f"Still open: {'; '.join(gaps)}." if gaps else "No cell fails."
    )


def doubt_about(cell: Cell) -> str | None:
    outcome = cell.outcome
    if outcome.problem:
        return str(outcome.problem)
    if not outcome.exhausted:
        return "The search reached its limit. Raise --max-schedules."
    return "An effect is missing for a reason that is not declared." if cell.undecided else None


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&])", r"\\\1", " ".join(text.split()))
