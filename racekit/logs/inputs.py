"""The files that the user's paths, directories and patterns stand for."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from racekit.errors import RacekitError

STANDARD_INPUT = "-"
DEFAULT_MAPPING = Path("racekit-mapping.toml")
_NO_LOG = re.compile(r"(?i)\..*|(readme|licen[cs]e)(\.txt)?|.*\.(md|rst|html|toml)")


def expand(paths: Sequence[Path]) -> list[str]:
    names = [str(file) for path in paths for file in _files(path)]
    if names.count(STANDARD_INPUT) > 1:
        raise RacekitError("standard input can be read only once. Give `-` once.")
    return names


def total_bytes(names: Sequence[str]) -> int | None:
    """None if one of them is a pipe."""
    if STANDARD_INPUT in names or not all(os.path.isfile(name) for name in names):  # noqa: PTH113
        return None
    return sum(Path(name).stat().st_size for name in names)


def _files(path: Path) -> list[Path]:
    if str(path) == STANDARD_INPUT:
        return [path]
    # Unlike Path's own methods, these do not raise for a path that may not be looked at.
    if os.path.isdir(path):  # noqa: PTH112
        if found := sorted(_walk(path)):
            return found
        raise RacekitError(f"the directory {path} holds no logs. Name one that does.")
    if os.path.lexists(path) or glob.escape(str(path)) == str(path):
        return [path]
    matches = [Path(match) for match in glob.glob(str(path), recursive=True)]  # noqa: PTH207
    if found := sorted({file for m in matches for file in (_walk(m) if m.is_dir() else [m])}):
        return found
    raise RacekitError(f"no file matches {path}. Check the path and the pattern.")


def _walk(directory: Path) -> Iterator[Path]:
    """Regular files only: opening a socket or a named pipe could wait for ever."""
    for parent, directories, names in os.walk(directory, onerror=_refuse):
        directories[:] = [name for name in directories if not name.startswith(".")]
        for name in names:
            file = Path(parent, name)
            if not _NO_LOG.fullmatch(name) and file.is_file():
                yield file


def _refuse(error: OSError) -> None:
    raise RacekitError(
        f"cannot read {error.filename}: {error.strerror}. Check the directory's permissions."
    ) from error
