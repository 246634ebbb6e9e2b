"""Applies a file's edits, checks the result, and replaces the file whole."""

from __future__ import annotations

import difflib
import io
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from racekit.scan.fixing.imports import add_below_imports, add_import
from racekit.scan.fixing.source import UNREADABLE, Source
from racekit.scan.fixing.writer import Edit

INSTALL = "racekit.install()"
_OVERLAPS = "Its edit overlaps another one. Run racekit scan --fix again, once that one is in."
_BREAKS = "The edited file would not compile. Make the call wait for the commit by hand."


class Rewrite:
    """One file with as many of its edits as can be made together."""

    def __init__(self, source: Source, edits: Sequence[Edit], install: Sequence[Edit]) -> None:
        """`install` are the edits that need racekit to have been started."""
        self._source, self._install = source, install
        self.dropped: dict[Edit, str] = {}
        kept: list[Edit] = []
        for edit in sorted(edits, key=lambda edit: edit.splices):
            made = (splice for other in kept for splice in other.splices)
            if any(splice.overlaps(new) for splice in made for new in edit.splices):
                self.dropped[edit] = _OVERLAPS
            else:
                kept.append(edit)
        self.data = self._checked(kept) or self._one_by_one(kept)

    def _one_by_one(self, edits: Sequence[Edit]) -> bytes:
        kept: list[Edit] = []
        data = self._source.data
        for edit in edits:
            if more := self._checked([*kept, edit]):
                kept.append(edit)
                data = more
            else:
                self.dropped[edit] = _BREAKS
        return data

    def _checked(self, edits: Sequence[Edit]) -> bytes | None:
        try:
            new = self._source.edited(splice for edit in edits for splice in edit.splices)
            for statement in sorted({statement for edit in edits for statement in edit.imports}):
                new = new.edited([add_import(new, statement)])
            if any(edit in self._install for edit in edits):
                new = _with_install(new)
            # A file in a newer Python's syntax never compiled here. It has been parsed again.
            return new.data if new.compiles or not self._source.compiles else None
        except UNREADABLE:
            return None

    def diff(self, name: str) -> Iterator[str]:
        old, new = (_lines(data) for data in (self._source.data, self.data))
        # patch takes a name to end at a space, unless a tab follows it.
        end = "\t" * (" " in name)
        for line in difflib.unified_diff(old, new, f"a/{name}{end}", f"b/{name}{end}"):
            yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"

    def write(self, inside: Path) -> str:
        """Returns why the file was left as it is, or nothing."""
        file = self._source.file.resolve()
        if not file.is_relative_to(inside.resolve()):
            return f"The edit is in {file}, outside {inside}. Scan a folder that holds that file."
        try:
            if file.read_bytes() != self._source.data:
                return f"{file.name} has changed since the scan. Run racekit scan --fix again."
            if not (os.access(file, os.W_OK) and file.stat().st_mode & 0o222):
                return f"{file.name} is read-only. Make it writable, and run the fix again."
            _replace(file, self.data)
        except OSError as error:
            return f"Cannot write {file}: {error.strerror}. Apply what --diff prints instead."
        return ""


def _with_install(source: Source) -> Source:
    if not any(each.imported == "racekit" for each in source.scope.bindings.get("racekit", ())):
        source = source.edited([add_import(source, "import racekit")])
    return source.edited([add_below_imports(source, INSTALL)])


def _lines(data: bytes) -> list[str]:
    return [line.decode(errors="surrogateescape") for line in io.BytesIO(data)]


def _replace(file: Path, data: bytes) -> None:
    handle, name = tempfile.mkstemp(dir=file.parent, prefix=".racekit-")
    new, owner = Path(name), file.stat()
    try:
        with os.fdopen(handle, "wb") as stream:
            stream.write(data)
            stream.flush()
            os.fsync(handle)
        # As in a container that runs as root on a user's checkout.
        if new.stat().st_uid != owner.st_uid:
            os.chown(new, owner.st_uid, owner.st_gid)
        shutil.copymode(file, new)
        new.replace(file)
    finally:
        new.unlink(missing_ok=True)
