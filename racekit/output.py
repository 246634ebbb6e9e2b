"""Writes a file that the user named."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from racekit.errors import RacekitError


def check_destination(path: Path, option: str, *suffixes: str) -> None:
    """Refuse a file that must not be written. Call this before the work, which may be long.

    An option whose value was forgotten takes the next argument, and `--html mine.py` must not
    overwrite a script. Only a file with one of the option's usual suffixes is ever replaced.
    """
    with _writing(path):
        if str(path) == "-" or path.is_dir():
            raise RacekitError(f"cannot write {path}. Give {option} a file's name.")
        if path.is_file() and path.stat().st_size and path.suffix.lower() not in suffixes:
            raise RacekitError(
                f"{option} would overwrite {path}. Name a new file, or one that ends in "
                f"{suffixes[0]}."
            )


def write_text(path: Path, text: str) -> None:
    with _writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8", errors="backslashreplace", newline="")


def write_json(path: Path, document: object) -> None:
    write_text(path, json.dumps(document, indent=2) + "\n")


def create_text(path: Path, text: str) -> None:
    """Write a new file. One that exists is never replaced, as the user may have edited it."""
    if path.exists():
        raise RacekitError(f"{path} exists and was left as it is. Edit it, or name another file.")
    with _writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RacekitError(f"cannot write {path}: {error.strerror}. Choose another path.") from None
