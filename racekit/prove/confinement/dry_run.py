"""Lets a proof's job believe that it changes files, so that it runs on to its end.

Each change is noted as an effect. A write goes to a stand-in, and a deletion does not happen. A
new file in a test's temporary folder is real, and is removed so that the next run starts alike.
Whatever does not come through these functions meets the audit hook, which stops the job.
"""

from __future__ import annotations

import builtins
import errno
import hashlib
import io
import os
import shutil
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from racekit.postgres.workspace import workspace
from racekit.probes.patches import Function, Patches
from racekit.prove.confinement import jobs
from racekit.prove.confinement.jobs import CHANGED, DELETED, MADE_FOLDER, MOVED, WROTE, Attempt

_SKIPPED = {
    "remove": DELETED,
    "unlink": DELETED,
    "rmdir": DELETED,
    "mkdir": MADE_FOLDER,
    "chmod": CHANGED,
    "chown": CHANGED,
    "utime": CHANGED,
}
_LONGEST_TEXT = 10_000


class DryRun(jobs.Confinement):
    def __init__(self, note: Callable[[str, str], list[object]]) -> None:
        """`note` records an effect on a target, and returns its values, to be added to."""
        super().__init__()
        self.withheld: list[Attempt] = []
        self._note = note
        self._exits = ExitStack()
        self._folder = self._exits.enter_context(workspace()).resolve()
        self._own.add(self._folder)
        self._stand_ins: dict[Path, Path] = {}
        self._new: list[Path] = []
        self._contents: list[tuple[list[object], Path]] = []

    def attach(self, patches: Patches) -> None:
        for module in (builtins, io):
            patches.wrap(module, "open", self._opening)
        patches.wrap(os, "open", self._opening_descriptors)
        patches.wrap(os, "stat", self._examining)
        for name, what in _SKIPPED.items():
            patches.wrap(os, name, partial(self._skipping, what))
        for name in ("rename", "replace"):
            patches.wrap(os, name, self._moving)
        patches.wrap(shutil, "rmtree", partial(self._skipping, DELETED))

    def finish(self) -> None:
        """Add what the job wrote to its effects, and remove every file that it made."""
        for values, path in self._contents:
            with suppress(OSError):
                values.append(_contents(path))
        self._exits.close()
        for path in (*self._new, *self._own):
            with suppress(OSError):
                shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()

    def allows(self, what: str, path: Path) -> bool:
        if self.owns(path) or path in self._new or self._claims(what, path):
            return True
        if what == DELETED or os.path.lexists(path) or not jobs.is_temporary(path):
            return False
        self._new.append(path)
        self._contents.append((self._note(what, str(path)), path))
        return True

    def stop(self, what: str, target: object) -> None:
        self._withhold(what, target)
        super().stop(what, target)

    def _withhold(self, what: str, target: object) -> list[object]:
        self.withheld.append(Attempt(what, f"{target!s:.200}"))
        return self._note(what, str(target))

    def _is_the_job(self, path: object) -> bool:
        named = isinstance(path, str | bytes | os.PathLike)
        return named and jobs.current() is self and not jobs.is_housekeeping()

    def _to_open(self, name: Any, dir_fd: int | None, *, writes: bool) -> Any:
        path = jobs.located(name, dir_fd, follow=True)
        if not writes or (path in self._stand_ins and self._stand_ins[path].exists()):
            return self._stand_ins.get(path, name)
        if jobs.has_no_contents(path) or self.allows(WROTE, path):
            return name
        return self._stand_in(WROTE, path, like=path)

    def _stand_in(self, what: str, path: Path, *, like: Path | None) -> Path:
        """The job finds this at `path` from now on. It starts as a copy of `like`, or absent."""
        stand_in = self._folder / str(len(self._contents))
        if like and (source := self._stand_ins.get(like, like)).is_file():
            with jobs.confined(None):
                shutil.copyfile(source, stand_in)
        self._stand_ins[path] = stand_in
        self._contents.append((self._withhold(what, path), stand_in))
        return stand_in

    def _opening(self, original: Function) -> Function:
        def open_file(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
            if self._is_the_job(file):
                file = self._to_open(file, None, writes=bool(set(mode) & set("wax+")))
            return original(file, mode, *args, **kwargs)

        return open_file

    def _opening_descriptors(self, original: Function) -> Function:
        def open_descriptor(path: Any, flags: int, *args: Any, **kwargs: Any) -> Any:
            if self._is_the_job(path):
                path = self._to_open(path, kwargs.get("dir_fd"), writes=bool(flags & jobs.WRITING))
            return original(path, flags, *args, **kwargs)

        return open_descriptor

    def _examining(self, original: Function) -> Function:
        def stat(path: Any, *args: Any, **kwargs: Any) -> Any:
            if self._stand_ins and kwargs.get("follow_symlinks", True) and self._is_the_job(path):
                place = jobs.located(path, kwargs.get("dir_fd"), follow=True)
                path = self._stand_ins.get(place, path)
            return original(path, *args, **kwargs)

        return stat

    def _skipping(self, what: str, original: Function) -> Function:
        def change(path: Any, *args: Any, **kwargs: Any) -> Any:
            if self._is_the_job(path):
                place = jobs.located(path, kwargs.get("dir_fd"), follow=what == CHANGED)
                if what == CHANGED and place in self._stand_ins:
                    return None
                if what == MADE_FOLDER and place.exists():
                    raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), path)
                if not self.allows(what, place):
                    self._pretend(what, place)
                    return None
            return original(path, *args, **kwargs)

        return change

    def _pretend(self, what: str, path: Path) -> None:
        if what == CHANGED:
            self._withhold(what, path)
        elif what == MADE_FOLDER:
            self._stand_in(what, path, like=None).mkdir()
        else:
            self._stand_in(what, path, like=None)

    def _moving(self, original: Function) -> Function:
        def move(src: Any, dst: Any, **kwargs: Any) -> Any:
            if self._is_the_job(src):
                old = jobs.located(src, kwargs.get("src_dir_fd"), follow=False)
                new = jobs.located(dst, kwargs.get("dst_dir_fd"), follow=False)
                if not (self.allows(DELETED, old) and self.allows(MOVED, new)):
                    self._stand_in(MOVED, new, like=old)
                    return None
            return original(src, dst, **kwargs)

        return move


def _contents(path: Path) -> str:
    """Text is kept whole, so that a comparison can leave out the times in it."""
    with path.open("rb") as file:
        if (size := path.stat().st_size) <= _LONGEST_TEXT:
            with suppress(UnicodeDecodeError):
                return file.read().decode()
        file.seek(0)
        return f"{size} bytes, hash {hashlib.file_digest(file, 'sha256').hexdigest()[:12]}"
