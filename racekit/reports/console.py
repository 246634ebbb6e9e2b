"""The terminal, set up so that users' text is only ever text."""

from __future__ import annotations

from rich.console import Console
from rich.table import Table
from rich.text import Text

from racekit.text import printable


def console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def print_table(terminal: Console, table: Table) -> None:
    """Long cells wrap and lose nothing, and no line ends in the last column's padding."""
    for column in table.columns:
        column.overflow = "fold"
    for segments in terminal.render_lines(table, pad=False):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        terminal.print(line)
