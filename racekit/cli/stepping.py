"""`--step`: shows each step as it happens, and waits for a key before the next."""

from __future__ import annotations

import sys
from typing import Self

import typer

from racekit.lab.trials.narrator import Narrator
from racekit.reports.console import console, plain


class Stepper:
    def __init__(self, psql_command: str) -> None:
        self._console = console(stderr=True)
        self._psql_command = psql_command
        self._narrator: Narrator | None = None
        self._shown = 0
        self._waiting = True

    def __enter__(self) -> Self:
        self._console.print("While it waits, look at the database from another terminal:")
        self._console.print(plain(f"  {self._psql_command}", "cyan"), soft_wrap=True)
        self._console.print("Press any key for the next step, or c to run to the end.\n")
        return self

    def __exit__(self, *_: object) -> None:
        self._show_new_moments()
        self._console.print()

    def __call__(self, narrator: Narrator) -> None:
        self._narrator = narrator
        if self._show_new_moments() and self._waiting:
            key = typer.getchar() if sys.stdin.isatty() else sys.stdin.readline()
            self._waiting = key != "" and key.strip().lower() != "c"

    def _show_new_moments(self) -> bool:
        # An enqueue call that is published next becomes one moment, which is not new.
        moments = self._narrator.moments[self._shown :] if self._narrator else []
        for moment in moments:
            self._shown += 1
            line = f"{self._shown:3}  {moment.lane:9} {' '.join(moment.text.splitlines())}"
            self._console.print(plain(line))
        return bool(moments)
