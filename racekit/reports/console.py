"""The terminal, set up so that users' text is only ever text."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.text import Text

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def plain(text: str, style: str = "") -> Text:
    """Text from a script or a log, with its escape sequences made visible and harmless."""
    return Text(_CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text), style)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


@contextmanager
def counter(label: str, total: int | None = None) -> Iterator[Callable[[object], None]]:
    """A progress bar on standard error, if that is a terminal. Yields its advance function."""
    errors = console(stderr=True)
    if not errors.is_terminal:
        yield lambda _: None
        return
    from rich.progress import BarColumn, MofNCompleteColumn, Progress

    with Progress(label, BarColumn(), MofNCompleteColumn(), console=errors, transient=True) as bar:
        task = bar.add_task(label, total=total)
        yield lambda _: bar.advance(task)
