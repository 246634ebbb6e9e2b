"""Progress bars, on standard error if that is a terminal."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from racekit.reports.console import console

_QUIET_SECONDS = 0.5


@contextmanager
def counter(label: str, total: int | None = None) -> Iterator[Callable[[object], None]]:
    """Yields the function that counts one more."""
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
