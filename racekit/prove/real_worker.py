"""Holds each enqueue until a real worker, in another process, has finished the job."""

from __future__ import annotations

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from racekit.errors import RacekitError
from racekit.postgres.workspace import workspace
from racekit.probes import layers, stream
from racekit.probes.links import Link, Statement
from racekit.probes.publications import Publication
from racekit.prove import worker_side
from racekit.prove.copies.slots import Slots
from racekit.prove.databases import CannotProve
from racekit.prove.worker_side import FOLDER, INBOX, LIFELINE, PERMITTED, REFUSAL, place_of

_LOOK_AT_THE_WORKER = 0.5
_LOG = "worker.log"
WORKS_ELSEWHERE = (
    "it uses real_worker, whose process would work in your database and not in racekit's private "
    "copy. Keep the worker to a test of its own"
)


class FinishedJob(NamedTuple):
    job: str
    id: str | None
    error: str | None


class _UsedDatabases(stream.Listener):
    """Tells the worker which databases are the test's, and so the ones that it may write to."""

    def __init__(self, folder: Path, environment: Mapping[str, str]) -> None:
        self._file, self._named = folder / PERMITTED, list(map(str, environment.values()))
        self._places: set[tuple[str, str]] = set()
        self._asked: weakref.WeakSet[Link] = weakref.WeakSet()
        self._lock = threading.Lock()
        self._save()
        for link in Slots().links():
            self._note(link)

    def before_statement(self, statement: Statement) -> None:
        if not layers.connecting.get():
            self._note(statement.link)

    def _note(self, link: Link) -> None:
        if link in self._asked:
            return
        # A connection that is broken or another thread's is asked again at its next statement.
        with suppress(Exception), self._lock:
            if place := place_of(link):
                self._asked.add(link)
                if place not in self._places:
                    self._places.add(place)
                    self._save()

    def _save(self) -> None:
        draft = self._file.with_suffix(".new")
        draft.write_text(json.dumps({"used": list(self._places), "env": self._named}))
        draft.replace(self._file)


class RealWorker(stream.Listener):
    def __init__(
        self, process: subprocess.Popen[bytes], inbox: socket.socket, folder: Path, timeout: float
    ) -> None:
        self.finished: list[FinishedJob] = []
        """The jobs that have ended, including any that the test itself did not enqueue."""
        self.problem: RacekitError | None = None
        self._process, self._inbox, self._folder, self._timeout = process, inbox, folder, timeout
        self._ran_here = False

    def before_publish(self, publication: Publication) -> None:
        self._ran_here = False

    def on_start(self, unit: object) -> None:
        self._ran_here |= bool(getattr(unit, "job", None))

    def after_publish(self, publication: Publication) -> None:
        if publication.category != "job" or publication.error or publication.postponed:
            return
        if publication.route:
            # A message is for some other consumer than this worker.
            return
        for job in publication.parts or [publication]:
            if job.mocked or self._ran_here:
                self._fail(f"{job.job} never reached the broker. Turn off mocks and eager mode")
            # A job in a table, or one with a delay, cannot run while the request waits.
            if not (job.stored_by or job.delayed):
                self._wait_for(job)

    def _wait_for(self, job: Publication) -> None:
        deadline = time.monotonic() + self._timeout
        while not any(done.id == job.job_id for done in self.finished[::-1]):
            if self._process.poll() is not None:
                self._fail(f"the worker exited with status {self._process.returncode}")
            if time.monotonic() > deadline:
                self._fail(
                    f"the worker has not finished {job.job} in {self._timeout:g} s. It may wait "
                    "for a lock that the request holds, or use another broker or queue"
                )
            with suppress(TimeoutError):
                self.finished.append(FinishedJob(*json.loads(self._inbox.recv(65536))))
        # The job may have caught the refusal.
        if (refusal := self._folder / REFUSAL).exists():
            self._fail(refusal.read_text())

    def _fail(self, what: str) -> None:
        output = (self._folder / _LOG).read_text(errors="replace")[-2000:]
        self.problem = RacekitError(f"{what}. The worker's output ends:\n{output}")
        raise self.problem


def refuse_real_workers() -> None:
    if any(isinstance(listener, RealWorker) for listener in stream.listeners):
        raise CannotProve(WORKS_ELSEWHERE)


@contextmanager
def real_worker(
    command: Sequence[str], environment: Mapping[str, str], timeout: float
) -> Iterator[RealWorker]:
    """`command` is what follows `python -m`."""
    watched, held = os.pipe()
    with (
        os.fdopen(watched),
        os.fdopen(held, "w"),
        workspace() as folder,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as inbox,
        (folder / _LOG).open("wb") as output,
        stream.listening(_UsedDatabases(folder, environment)),
    ):
        inbox.bind(str(folder / INBOX))
        inbox.settimeout(_LOOK_AT_THE_WORKER)
        process = subprocess.Popen(
            [sys.executable, "-m", worker_side.__name__, *command],
            env={**os.environ, **environment, FOLDER: str(folder), LIFELINE: str(watched)},
            stdout=output,
            stderr=output,
            pass_fds=[watched],
            start_new_session=True,
        )
        try:
            with stream.listening(worker := RealWorker(process, inbox, folder, timeout)):
                yield worker
        finally:
            # Its children too. None of them is inside a job that the test published.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        if worker.problem:
            raise worker.problem
