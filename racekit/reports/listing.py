"""Names and their descriptions, in sections."""

from __future__ import annotations

from collections.abc import Mapping

from rich.table import Table

from racekit.reports.console import console, plain, print_table


def show(sections: Mapping[str, Mapping[str, str]]) -> None:
    table = Table(box=None, show_header=False, pad_edge=False)
    table.add_column(no_wrap=True)
    table.add_column()
    for title, entries in sections.items():
        if table.rows:
            table.add_row()
        table.add_row(plain(title.replace("_", " ").capitalize(), "bold"))
        for name, description in entries.items():
            table.add_row(plain(f"  {name}", "cyan"), plain(description))
    print_table(console(), table)
