"""One contender's turn on an empty database: fill it, drain it, then send single jobs."""

import json
import os
import statistics
import subprocess
import time
from contextlib import ExitStack
from typing import NamedTuple

import psycopg

SINGLE_JOBS = 50
PATIENCE_SECONDS = 120
# Graphile's switch for the line that it otherwise formats for every job.
ENVIRONMENT = os.environ | {"NO_LOG_SUCCESS": "1"}


class Figures(NamedTuple):
    processed: float
    enqueued: float
    latency: float


def measure(contender, url, processes):
    def command(role, *rest):
        numbers = contender.batch_size, contender.concurrency, *rest
        return [*contender.program, role, url, *map(str, numbers)]

    def play(*role):
        return subprocess.check_output(command(*role), env=ENVIRONMENT, timeout=PATIENCE_SECONDS)

    play("install")
    enqueue_seconds = float(play("bulk", contender.jobs))
    with psycopg.connect(url, autocommit=True) as db, ExitStack() as stack:
        # Nobody plans with the statistics of an empty table, or pays for another's writes.
        db.execute("ANALYZE; CHECKPOINT")
        # Workers start and connect behind a lock, so that none of that is timed.
        with db.transaction():
            db.execute(f"LOCK {contender.table}")
            workers = [_start(stack, command("work")) for _ in range(processes)]
            _await_waiters(db, workers)
        start = time.perf_counter()
        work_seconds = _drained_at(db, contender) - start
        # Latency is that of a quiet queue, not of one that is full of dead rows.
        db.execute("VACUUM")
        play("trickle", SINGLE_JOBS)
        _drained_at(db, contender)
        reports = [json.loads(worker.communicate()[0]) for worker in workers]
        delays = [delay for report in reports for delay in report["delays"]]
        numbers = sorted(number for report in reports for number in report["numbers"])
        assert numbers == list(range(contender.jobs)), f"{contender.name} lost or repeated a job"
        assert len(delays) == SINGLE_JOBS, f"{contender.name} lost or repeated a single job"
        if contender.history:
            ((kept,),) = db.execute(f"SELECT count(*) FROM {contender.history}")
            assert kept == contender.jobs + SINGLE_JOBS, f"{contender.name} recorded {kept} jobs"
    return Figures(
        contender.jobs / work_seconds, contender.jobs / enqueue_seconds, statistics.median(delays)
    )


def _start(stack, command):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    worker = stack.enter_context(subprocess.Popen(command, env=ENVIRONMENT, **pipes))
    stack.callback(worker.kill)
    return worker


def _await_waiters(db, workers):
    """Returns once the number of connections that wait for the lock has stopped growing."""
    before, waiting = None, 0
    while waiting < len(workers) or waiting != before:
        assert all(worker.poll() is None for worker in workers), "a worker did not start"
        time.sleep(0.25)
        before = waiting
        ((waiting,),) = db.execute("SELECT count(*) FROM pg_locks WHERE NOT granted")


def _drained_at(db, contender):
    """When the last completion had committed. The newest job goes last, so asking is cheap."""
    newest = f"SELECT max(id) FROM {contender.table} WHERE {contender.unfinished}"
    deadline = time.perf_counter() + PATIENCE_SECONDS
    while (asked := time.perf_counter()) < deadline:
        if db.execute(newest).fetchone() == (None,):
            return asked
        time.sleep(0.01)
    raise TimeoutError(f"{contender.name} did not finish")
