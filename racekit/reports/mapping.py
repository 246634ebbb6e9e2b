"""What `racekit analyze --init` found."""

from __future__ import annotations

from pathlib import Path

from rich.table import Table
from rich.text import Text

from racekit.findings import JSON_SCHEMA
from racekit.logs.draft import Draft
from racekit.reports.console import console, plain, print_table
from racekit.text import count

_MOST_EVENTS = 40


def show(draft: Draft) -> None:
    terminal = console()
    terminal.print(Text.assemble(("Fields: ", "bold"), plain(", ".join(draft.fields))), end="\n\n")
    table = Table(box=None, pad_edge=False, header_style="bold")
    table.add_column("event", overflow="fold")
    table.add_column("lines", justify="right")
    table.add_column("read as")
    for name, lines, kind in draft.events[:_MOST_EVENTS]:
        table.add_row(plain(name), f"{lines:,}", plain(kind or "not known", "" if kind else "dim"))
    print_table(terminal, table)
    if rarer := len(draft.events[_MOST_EVENTS:]):
        terminal.print(f"and {count(rarer, 'rarer event')}")
    if draft.inferred:
        terminal.print(plain(f"\nInferred from values: {'; '.join(draft.inferred)}."))
    terminal.print()


def show_written(path: Path) -> None:
    console().print(plain(f"Wrote {path}. Complete it, then analyze again."), soft_wrap=True)


def as_json(draft: Draft, path: Path) -> dict[str, object]:
    events = [{"name": name, "lines": n, "kind": kind} for name, n, kind in draft.events]
    return {
        "schema": JSON_SCHEMA,
        "fields": draft.fields,
        "events": events,
        "inferred": draft.inferred,
        "mapping": str(path),
    }
