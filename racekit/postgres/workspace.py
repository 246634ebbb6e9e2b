"""A run's temporary directory, and the removal of those whose run was killed.

A run holds a lock on its directory. The kernel releases the lock however the process dies, so
unlike a pid it cannot be mistaken for another process.
"""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from racekit.errors import RacekitError
from racekit.postgres.account import SystemAccount
from racekit.postgres.signals import uninterrupted

PREFIX = "racekit-"
MARKER = "racekit-workspace"
# A socket's path may have 103 bytes on macOS, and racekit adds about 45 to the parent's.
LONGEST_PARENT = 55


@contextmanager
def locked(directory: Path) -> Iterator[int]:
    """Lock a directory and yield the descriptor; raise BlockingIOError if it is taken."""
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def workspace(visitor: SystemAccount | None = None) -> Iterator[Path]:
    """A private directory. `visitor` may pass through it, to a socket that it makes below."""
    parent = _parents()[0] if visitor is None else _parent_for(visitor)
    path = Path(tempfile.mkdtemp(prefix=PREFIX, dir=parent))
    with locked(path):
        try:
            (path / MARKER).touch()
            if visitor and not visitor.is_caller:
                os.chown(path, -1, visitor.gid)
                path.chmod(0o710)
            yield path
        finally:
            remove(path)


def enter_workspace(exits: ExitStack, visitor: SystemAccount | None = None) -> Path:
    """A workspace that ends with `exits`. No signal comes between making it and noting it there."""
    with uninterrupted():
        return exits.enter_context(workspace(visitor))


def abandoned_workspaces() -> Iterator[Path]:
    """This user's workspaces that no run holds. Each stays locked until the next is asked for."""
    for parent in _parents():
        for path in parent.glob(f"{PREFIX}*"):
            with suppress(OSError):
                if path.lstat().st_uid == os.geteuid() and (path / MARKER).exists():
                    with locked(path):
                        yield path


def remove(path: Path) -> None:
    # The marker outlasts the bulk, so that a removal cut short is finished by the next run.
    for child in path.iterdir():
        if child.is_dir():
            shutil.rmtree(child, ignore_errors=True)
    shutil.rmtree(path, ignore_errors=True)


def _parents() -> list[Path]:
    return list(dict.fromkeys([Path(tempfile.gettempdir()), Path("/tmp")]))


def _parent_for(visitor: SystemAccount) -> Path:
    for parent in _parents():
        # libpq reads a comma as a separator between hosts.
        fits = len(bytes(parent)) <= LONGEST_PARENT and "," not in str(parent)
        if fits and visitor.can_execute(parent):
            return parent
    raise RacekitError(
        "No temporary directory can hold PostgreSQL's socket. "
        "Set TMPDIR to a short path that every user can enter."
    )
