"""Holds each enqueue until a real worker, in another process, has finished the job."""

from __future__ import annotations

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from racekit.errors import RacekitError
from racekit.probes import stream
from racekit.probes.publications import Publication
from racekit.prove.worker_side import ADDRESS

_LOOK_AT_THE_WORKER = 0.5


class FinishedJob(NamedTuple):
    job: str
    id: str | None
    error: str | None


class RealWorker(stream.Listener):
    def __init__(
        self, process: subprocess.Popen[bytes], inbox: socket.socket, log: Path, timeout: float
    ) -> None:
        self.finished: list[FinishedJob] = []
        """With any job that was in the broker before, or that another job enqueued."""
        self.problem: RacekitError | None = None
        self._process, self._inbox, self._log, self._timeout = process, inbox, log, timeout
        self._ran_here = False

    def before_publish(self, publication: Publication) -> None:
        self._ran_here = False

    def on_start(self, unit: object) -> None:
        self._ran_here |= bool(getattr(unit, "job", None))

    def after_publish(self, publication: Publication) -> None:
        if publication.category != "job" or publication.error or publication.postponed:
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

    def _fail(self, what: str) -> None:
        output = self._log.read_text(errors="replace")[-2000:]
        self.problem = RacekitError(f"{what}. The worker's output ends:\n{output}")
        raise self.problem


@contextmanager
def real_worker(
    command: Sequence[str], environment: Mapping[str, str], timeout: float
) -> Iterator[RealWorker]:
    """`command` is what follows `python -m`."""
    with (
        tempfile.TemporaryDirectory() as folder,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as inbox,
        (log := Path(folder, "worker.log")).open("wb") as output,
    ):
        inbox.bind(address := str(Path(folder, "finished")))
        inbox.settimeout(_LOOK_AT_THE_WORKER)
        process = subprocess.Popen(
            [sys.executable, "-m", "racekit.prove.worker_side", *command],
            env={**os.environ, **environment, ADDRESS: address},
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            with stream.listening(worker := RealWorker(process, inbox, log, timeout)):
                yield worker
        finally:
            # Its children too. None of them is inside a job that the test published.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        if worker.problem:
            raise worker.problem
