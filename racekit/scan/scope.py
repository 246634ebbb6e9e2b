"""The project that a path belongs to. A path from a transaction can cross any of its files."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from racekit.errors import RacekitError
from racekit.rule.project import Project
from racekit.rule.settings import Settings

_MARKERS = ("pyproject.toml", "setup.py", "setup.cfg", "manage.py")
# Unlike Path.exists, this does not raise for a folder that belongs to another user.
_has = os.path.lexists


@dataclass(frozen=True)
class Scope:
    root: Path
    """All of it is read."""
    path: Path
    """Only the findings that touch this file or folder are reported."""
    folder: Path
    """The path, or the folder that it is in."""

    def holds(self, file: str) -> bool:
        return (self.root / file).is_relative_to(self.path)

    def from_path(self, file: str) -> str:
        """Name from the path a file that is named from the root."""
        return Path(os.path.relpath(self.root / file, self.folder)).as_posix()


def scope_of(given: Path) -> Scope:
    try:
        path = given.expanduser().resolve(strict=True)
        folder = path if path.is_dir() else path.parent
        os.scandir(folder).close()
    except (OSError, RuntimeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise RacekitError(
            f"cannot scan {given}: {reason}. Name a project's folder, or a Python file in it."
        ) from None
    if path != folder and path.suffix != ".py":
        raise RacekitError(f"{given} is not a Python file. Name one, or a project's folder.")
    root = _marked_root(folder) or _above_packages(folder)
    # A sample project among another's tests, or an installed package, is no part of the outer one.
    if root != folder and path == folder and not _reads_any(root, folder):
        root = _above_packages(folder)
        root = root if _reads_any(root, folder) else folder
    return Scope(root, path, folder)


def _upwards(folder: Path) -> Iterator[Path]:
    for each in (folder, *folder.parents):
        yield each
        if _has(each / ".git"):
            return


def _marked_root(folder: Path) -> Path | None:
    marked = [up for up in _upwards(folder) if any(_has(up / name) for name in _MARKERS)]
    # A baseline names files from its own folder, which may be above src/manage.py.
    for up in marked:
        if _has(up / Settings.baseline):
            return up
        if _has(up / "pyproject.toml"):
            break
    return next(iter(marked), None)


def _above_packages(folder: Path) -> Path:
    *lower, top = _upwards(folder)
    return next((up for up in lower if not _has(up / "__init__.py")), top)


def _reads_any(root: Path, folder: Path) -> bool:
    return any(file.is_relative_to(folder) for file in Project(root).application_files())
