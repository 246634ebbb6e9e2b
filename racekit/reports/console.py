"""What the terminal reports share. Text from users is never read as markup."""

from __future__ import annotations

import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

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

_QUIET_SECONDS = 0.5
_UUID = re.compile(r"\b[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}\b")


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
    texts = [entity or "", *(f"{moment.text} {moment.committed}" for moment in moments)]
    short = _uuid_shortener(texts)
    table = Table(box=box.MINIMAL, show_edge=False, pad_edge=False, header_style="bold")
    table.add_column("", justify="right", no_wrap=True)
    for lane in lanes:
        table.add_column(plain(lane), overflow="fold")
    if show_committed:
        table.add_column(plain(short(f"committed\n{entity or ''}".strip())), overflow="fold")
    if show_sites:
        table.add_column("line", overflow="fold", style="dim")

    committed = None
    for number, moment in enumerate(moments, 1):
        style = "bold red" if moment.culprit else moment.kind and _STYLES.get(moment.kind)
        marked = Text(f"{CULPRIT_MARK} {number}", "bold red")
        row = [marked if moment.culprit else Text(str(number), "dim")]
        text = short(moment.text)
        row += [plain(text if lane == moment.lane else "", style or "") for lane in lanes]
        if show_committed:
            state = short(moment.committed or "")
            row.append(plain(state, "dim" if moment.committed == committed else "bold"))
            committed = moment.committed
        if show_sites:
            row.append(plain(str(moment.site or "")))
        table.add_row(*row)
    return table


def _uuid_shortener(texts: Iterable[str]) -> Callable[[str], str]:
    """Cuts a uuid down to its two ends, unless another in the texts has the same ends."""
    ends = {uuid: f"{uuid[:4]}..{uuid[-4:]}" for text in texts for uuid in _UUID.findall(text)}
    uses = Counter(ends.values())
    short = {uuid: cut for uuid, cut in ends.items() if uses[cut] == 1}
    return lambda text: _UUID.sub(lambda found: short.get(found[0], found[0]), text)


@contextmanager
def counter(label: str, total: int | None = None) -> Iterator[Callable[[object], None]]:
    """A progress bar on standard error, if that is a terminal. Yields what counts one more."""
    errors = console(stderr=True)
    if not errors.is_terminal:
        yield lambda _: None
        return
    from rich.progress import BarColumn, MofNCompleteColumn, Progress

    with Progress(label, BarColumn(), MofNCompleteColumn(), console=errors, transient=True) as bar:
        task = bar.add_task(label, total=total)
        yield lambda _: bar.advance(task)


@contextmanager
def reading() -> Iterator[Callable[[int, int | None], None]]:
    """Yields `Options.progress`. It draws only for a long run."""
    errors = console(stderr=True)
    if not errors.is_terminal:
        yield lambda done, total: None
        return
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeElapsedColumn

    columns = ("{task.description}", BarColumn(), DownloadColumn(), TimeElapsedColumn())
    bar = Progress(*columns, console=errors, transient=True, redirect_stdout=False)
    task = bar.add_task("Reading", total=None)
    show_at = time.monotonic() + _QUIET_SECONDS
    with ExitStack() as stack:

        def advance(done: int, total: int | None) -> None:
            if done == total:
                # Short of its total, so that the clock runs on while the checker works.
                bar.update(task, description="Checking", completed=done - 1, total=total)
            else:
                bar.update(task, completed=done, total=total)
            if not bar.live.is_started and time.monotonic() > show_at:
                stack.enter_context(bar)

        yield advance
