"""A worker that the job with the payload 2 kills."""

import os
import signal
import sys

from racekit import queue


def handler(job):
    job.db.execute("INSERT INTO effects VALUES (%s)", [job.payload])
    if job.payload == 2:
        os.kill(os.getpid(), signal.SIGKILL)


queue.Worker(sys.argv[1], handler, batch_size=10, max_crashes=3).run(until_empty=True)
