"""What the terminal reports share. Text from users is never read as markup."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from racekit.events import EventKind
from racekit.findings import CULPRIT_MARK, Moment
from racekit.text import printable

_STYLES = {
    EventKind.BEGIN: "bold",
    EventKind.COMMIT: "bold green",
    EventKind.ROLLBACK: "bold magenta",
    EventKind.ROLLBACK_TO: "bold magenta",
    EventKind.CRASH: "bold magenta",
    EventKind.PUBLISHED: "bold yellow",
    EventKind.SAVEPOINT: "dim",
    EventKind.RELEASE: "dim",
    EventKind.EFFECT: "cyan",
}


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


def print_sections(sections: Mapping[str, Mapping[str, str]]) -> None:
    """Print names and their descriptions, under a title for each section."""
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


def timeline(
    moments: Sequence[Moment], *, show_sites: bool = False, entity: str | None = None
) -> Table:
    """A timeline as a table: a column for each actor, with time running down."""
    lanes = list(dict.fromkeys(moment.lane for moment in moments))
    show_committed = any(moment.committed for moment in moments)
    table = Table(box=box.MINIMAL, show_edge=False, pad_edge=False, header_style="bold")
    table.add_column("", justify="right", no_wrap=True)
    for lane in lanes:
        table.add_column(plain(lane), overflow="fold")
    if show_committed:
        table.add_column(plain(f"committed\n{entity or ''}".strip()), overflow="fold")
    if show_sites:
        table.add_column("line", overflow="fold", style="dim")

    committed = None
    for number, moment in enumerate(moments, 1):
        style = "bold red" if moment.culprit else moment.kind and _STYLES.get(moment.kind)
        row = [Text(CULPRIT_MARK, "bold red") if moment.culprit else Text(str(number), "dim")]
        row += [plain(moment.text if lane == moment.lane else "", style or "") for lane in lanes]
        if show_committed:
            row.append(
                plain(moment.committed or "", "dim" if moment.committed == committed else "bold")
            )
            committed = moment.committed
        if show_sites:
            row.append(plain(str(moment.site or "")))
        table.add_row(*row)
    return table
