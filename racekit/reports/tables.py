"""Prints a table without borders."""

from __future__ import annotations

from rich.console import Console
from rich.table import Table
from rich.text import Text


def print_table(terminal: Console, table: Table) -> None:
    """Long cells wrap and lose nothing, and no line ends in the last column's padding."""
    for column in table.columns:
        column.overflow = "fold"
    for segments in terminal.render_lines(table, pad=False):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        terminal.print(line)
