"""Runs a queue's own worker command, and tells the test each time that a job has ended."""

from __future__ import annotations

import json
import os
import runpy
import socket
import sys
from contextlib import suppress

from racekit.probes import registry, stream
from racekit.probes.queues import QUEUES
from racekit.probes.units import Unit

ADDRESS = "RACEKIT_TEST_SOCKET"


class _Teller(stream.Listener):
    def on_finish(self, unit: Unit) -> None:
        if job := unit.job:
            message = [job.job, job.job_id, unit.error and f"{unit.error!r:.500}"]
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as out, suppress(OSError):
                out.sendto(json.dumps(message).encode(), os.environ[ADDRESS])


if __name__ == "__main__":
    del sys.argv[0]
    with stream.listening(_Teller()), registry.probing(QUEUES):
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
