"""`--step`: shows each step as it happens, and waits for a key before the next."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import typer

from racekit.findings import Moment, timeline_lines
from racekit.lab.exploration import Gate
from racekit.reports.console import console, plain


@contextmanager
def stepping(psql_command: str | None) -> Iterator[Gate]:
    """The function to call before each step. With no psql command, it returns at once."""
    if psql_command is None:
        yield lambda moments: None
        return
    stepper = _Stepper(psql_command)
    try:
        yield stepper.before_step
    finally:
        stepper.show_new_moments()
        console(stderr=True).print()


class _Stepper:
    def __init__(self, psql_command: str) -> None:
        self._console = console(stderr=True)
        self._psql_command = psql_command
        self._moments: Sequence[Moment] | None = None
        self._shown = 0
        self._waiting = True

    def before_step(self, moments: Sequence[Moment]) -> None:
        if self._moments is None:
            self._console.print("While it waits, look at the database from another terminal:")
            self._console.print(plain(f"  {self._psql_command}", "cyan"), soft_wrap=True)
            self._console.print("Press any key for the next step, or c to run to the end.\n")
        self._moments = moments
        if self.show_new_moments() and self._waiting:
            key = typer.getchar() if sys.stdin.isatty() else sys.stdin.readline()
            self._waiting = key != "" and key.strip().lower() != "c"

    def show_new_moments(self) -> bool:
        # A step can rewrite the last moment and add none, as when it publishes an enqueue call.
        lines = timeline_lines(self._moments or (), show_sites=False)[self._shown :]
        self._shown += len(lines)
        for line in lines:
            self._console.print(plain(line))
        return bool(lines)
