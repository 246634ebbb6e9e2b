"""Writes a file that the user named."""

from __future__ import annotations

from pathlib import Path

from racekit.errors import RacekitError


def write_text(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    except OSError as error:
        raise RacekitError(f"cannot write {path}: {error.strerror}. Choose another path.") from None
