"""`racekit new`."""

from __future__ import annotations

import shlex
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from racekit.errors import RacekitError


def new(file: Annotated[Path, typer.Argument(help="Where to write the script.")]) -> None:
    """Write a working scenario script to edit."""
    template = files("racekit.lab").joinpath("template.py.txt").read_text("utf-8")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("x", encoding="utf-8") as script:
            script.write(template)
    except OSError as error:
        raise RacekitError(f"cannot write {file}: {error.strerror}. Choose another name.") from None
    # A bare name could be taken for a bundled scenario's.
    path = str(file) if file.suffix or file.parent.name else f"./{file}"
    typer.echo(f"Wrote {file}. Run it with: racekit run {shlex.quote(path)}")
