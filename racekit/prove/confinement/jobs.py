"""Says which job the running code belongs to, and stops that job at each file and process.

An audit hook hears of every such attempt that is made through Python, however it is called.
"""

from __future__ import annotations

import fcntl
import os
import stat
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, NamedTuple

from racekit.probes.patches import Function, Patches
from racekit.prove.databases import own_work

WRITING = os.O_WRONLY | os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_TRUNC
WROTE, DELETED, MOVED = "wrote a file", "deleted a file", "moved a file"
MADE_FOLDER, CHANGED, STARTED = "made a folder", "changed a file", "started a process"

# What each event does, and where its arguments have a path and that path's directory descriptor.
_FILE_EVENTS: dict[str, tuple[str, list[tuple[int, int | None]]]] = {
    "os.remove": (DELETED, [(0, 1)]),
    "os.rmdir": (DELETED, [(0, 1)]),
    "os.mkdir": (MADE_FOLDER, [(0, 2)]),
    "os.rename": (MOVED, [(0, 2), (1, 3)]),
    "os.link": (WROTE, [(0, 2), (1, 3)]),
    "os.symlink": (WROTE, [(1, 2)]),
    "os.truncate": (WROTE, [(0, None)]),
    "os.chmod": (CHANGED, [(0, 2)]),
    "os.chown": (CHANGED, [(0, 3)]),
    "os.utime": (CHANGED, [(0, 3)]),
    "os.chflags": (CHANGED, [(0, None)]),
    "os.setxattr": (CHANGED, [(0, None)]),
    "os.removexattr": (CHANGED, [(0, None)]),
}
_PROCESS_EVENTS = {
    "subprocess.Popen",
    "os.system",
    "os.exec",
    "os.posix_spawn",
    "os.fork",
    "os.forkpty",
}
_SECONDS_FOR_THREADS = 1
_GO_BETWEENS = {"os", "subprocess", "pathlib", "shutil", "tempfile", "contextlib", "codecs"}
# They keep logs and caches, or ask a program about the machine, whichever code is running.
_HOUSEKEEPERS = {"importlib", "logging", "ctypes", "platform", "uuid", "coverage", "_pytest"}


class Stopped(PermissionError):
    """What a job gets in place of a change that racekit does not allow."""


class Attempt(NamedTuple):
    what: str
    """A verb phrase, as if it had worked: `deleted a file`."""
    target: str

    def __str__(self) -> str:
        return f"{self.what} ({self.target})"


class Confinement:
    """One run of one job. It may change only what is in a temporary folder of this process."""

    def __init__(self) -> None:
        self.stopped: list[Attempt] = []
        self.refused: list[str] | None = None
        """The addresses that it was kept from, if it is to be kept off the network."""
        self.threads: list[threading.Thread] = []
        self._own: set[Path] = set()

    def wait_for_threads(self) -> None:
        """Wait a moment for threads that the job left running, since their work is the job's."""
        deadline = time.monotonic() + _SECONDS_FOR_THREADS
        for thread in self.threads:
            thread.join(max(0, deadline - time.monotonic()))

    def owns(self, path: Path) -> bool:
        return not self._own.isdisjoint((path, *path.parents))

    def allows(self, what: str, path: Path) -> bool:
        return self.owns(path) or is_temporary(path) or self._claims(what, path)

    def stop(self, what: str, target: object) -> None:
        self.stopped.append(attempt := Attempt(what, f"{target!s:.200}"))
        raise Stopped(f"racekit stopped the job before it {attempt}")

    def _claims(self, what: str, path: Path) -> bool:
        """A new name right in the system's temporary folder becomes the job's own."""
        roots = {Path(root).resolve() for root in (tempfile.gettempdir(), "/tmp")}
        if what != DELETED and path.parent in roots and not os.path.lexists(path):
            self._own.add(path)
        return path in self._own


_confinement: ContextVar[Confinement | None] = ContextVar("racekit_confinement", default=None)
_threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
_temporary: set[Path] = set()


def current() -> Confinement | None:
    return None if own_work.get() else _confinement.get()


@contextmanager
def confined(confinement: Confinement | None) -> Iterator[None]:
    token = _confinement.set(confinement)
    try:
        yield
    finally:
        _confinement.reset(token)


@contextmanager
def following_this_thread() -> Iterator[None]:
    """Mark this thread as one that must not reach the user's database, even after its run."""
    _threads.add(thread := threading.current_thread())
    try:
        yield
    finally:
        _threads.discard(thread)


def take_unfinished_threads() -> list[threading.Thread]:
    threads = [thread for thread in _threads if thread.is_alive()]
    _threads.clear()
    return threads


@cache
def note_temporary_folders() -> None:
    """From now on, remember what `tempfile` and pytest make. An audit hook cannot be removed."""
    # The first call tries a file in each candidate, which must not count as a job's.
    tempfile.gettempdir()
    sys.addaudithook(_audit)


def is_temporary(path: Path) -> bool:
    """Whether it is in a temporary folder of this process. /tmp also holds other people's files."""
    return not _temporary.isdisjoint((path, *path.parents))


def located(path: Any, dir_fd: int | None = None, *, follow: bool) -> Path:
    """The real place. A symbolic link at its end is followed only by what writes through it."""
    if isinstance(path, int):
        return _path_of(path)
    base = Path.cwd() if dir_fd is None or dir_fd < 0 else _path_of(dir_fd)
    whole = base / os.fsdecode(path)
    if follow or whole.name in ("", ".."):
        return Path(os.path.realpath(whole))
    return Path(os.path.realpath(whole.parent), whole.name)


def has_no_contents(path: Path) -> bool:
    """Whether opening it for writing changes nothing, as with /dev/null or a pipe.

    A folder is opened like that only for a file with no name, as by TemporaryFile.
    """
    try:
        # A dry run answers `stat` with its stand-ins, and leaves `lstat` alone.
        return not stat.S_ISREG(mode := path.lstat().st_mode) and not stat.S_ISBLK(mode)
    except OSError:
        return str(path).startswith("/proc/") and path.name.startswith(("pipe:[", "socket:["))


def is_housekeeping() -> bool:
    frame: Any = sys._getframe(1)
    while frame:
        module = str(frame.f_globals.get("__name__"))
        package = module.partition(".")[0]
        if package not in _GO_BETWEENS and not module.startswith(__package__):
            return package in _HOUSEKEEPERS
        frame = frame.f_back
    return False


def attach(patches: Patches) -> None:
    note_temporary_folders()
    patches.wrap(threading.Thread, "start", _passing_to_threads)
    patches.wrap(ThreadPoolExecutor, "submit", _passing_to_pools)
    patches.wrap(BaseProcess, "start", _stopping_processes)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in ("tempfile.mkdtemp", "tempfile.mkstemp"):
        made = located(arguments[0], follow=False)
        # A job's own are known by their place, and a failed attempt makes nothing.
        if _confinement.get() is None and not own_work.get() and not os.path.lexists(made):
            _temporary.add(made)
    elif event == "os.mkdir" and _confinement.get() is None and _is_for_tmp_path():
        _temporary.add(located(arguments[0], follow=False))
    elif _confinement.get() and (job := current()):
        if event in _PROCESS_EVENTS and not is_housekeeping():
            command = arguments[event != "os.system"] if arguments else "a fork"
            is_list = isinstance(command, list | tuple)
            job.stop(STARTED, " ".join(map(str, command)) if is_list else command)
        for what, path in _changes(event, arguments):
            if not is_housekeeping() and not job.allows(what, path):
                job.stop(what, path)


def _is_for_tmp_path() -> bool:
    """Whether pytest is making a folder for a test, or the numbered one that holds them."""
    frame: Any = sys._getframe(1).f_back
    while frame and str(frame.f_globals.get("__name__")).startswith("pathlib"):
        frame = frame.f_back
    caller = frame and (frame.f_globals.get("__name__"), frame.f_code.co_name)
    return caller in (("_pytest.pathlib", "make_numbered_dir"), ("_pytest.tmpdir", "mktemp"))


def _changes(event: str, arguments: tuple[Any, ...]) -> Iterator[tuple[str, Path]]:
    if event == "open" and arguments[2] & WRITING and not isinstance(arguments[0], int):
        path = located(arguments[0], follow=True)
        if not has_no_contents(path):
            yield WROTE, path
    elif event in _FILE_EVENTS:
        what, places = _FILE_EVENTS[event]
        for name, directory in places:
            follow = what == CHANGED or event == "os.truncate"
            path = located(arguments[name], directory and arguments[directory], follow=follow)
            # makedirs tries to make a folder that is there, and that changes nothing.
            if what != MADE_FOLDER or not os.path.lexists(path):
                yield what, path


def _path_of(descriptor: int) -> Path:
    if sys.platform == "darwin":
        return Path(os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024))).rstrip("\0"))
    return Path(os.path.realpath(f"/proc/self/fd/{descriptor}"))


def _as_part_of(job: Confinement, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    with confined(job), following_this_thread():
        return function(*args, **kwargs)


def _passing_to_threads(original: Function) -> Function:
    def start(thread: Any) -> None:
        if job := current():
            thread.run = partial(_as_part_of, job, thread.run)
            _threads.add(thread)
        original(thread)
        if job:
            job.threads.append(thread)

    return start


def _passing_to_pools(original: Function) -> Function:
    def submit(pool: Any, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        if job := current():
            function = partial(_as_part_of, job, function)
        # The pool's threads are not the job's: later they work for others.
        with confined(None):
            return original(pool, function, *args, **kwargs)

    return submit


def _stopping_processes(original: Function) -> Function:
    def start(process: Any) -> None:
        # Of multiprocessing's ways to start one, only a fork raises an audit event.
        if job := current():
            job.stop(STARTED, "multiprocessing")
        original(process)

    return start
