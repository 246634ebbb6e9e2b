"""Runs workers for the job table's tests."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from racekit import queue

PATIENCE = 60


def drain(scratch, handlers, **options):
    queue.Worker(scratch.conninfo, handlers, **options).run(until_empty=True)


@contextmanager
def working(scratch, handler, **options):
    worker = queue.Worker(scratch.conninfo, handler, **options)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(worker.run)
        try:
            yield worker
        finally:
            worker.stop()
            running.result(PATIENCE)


def record(job):
    job.db.execute("INSERT INTO effects VALUES (%s)", [job.payload])


def an_hour(attempt):
    return 3600


def eventually(ask):
    """The first true answer, for a state of the server that sends no signal."""
    deadline = time.monotonic() + PATIENCE
    while not (answer := ask()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
    return answer
