"""`racekit new`."""

from __future__ import annotations

import shlex
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from racekit import lab
from racekit.output import create_text


def new(file: Annotated[Path, typer.Argument(help="Where to write the script.")]) -> None:
    """Write a working scenario script to edit."""
    template = files(lab).joinpath("template.py.txt").read_text("utf-8")
    create_text(file, template)
    # A bare name could be taken for a bundled scenario's.
    path = str(file) if file.suffix or file.parent.name else f"./{file}"
    typer.echo(f"Wrote {file}. Run it with: racekit run {shlex.quote(path)}")
