"""The time limit, and the running jobs in `racekit queue status`."""

import asyncio
import json
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue

import pytest
from typer.testing import CliRunner

from racekit import queue
from racekit.cli.commands import app
from racekit.queue import upkeep, watchdog
from tests.queue.workers import PATIENCE, an_hour, drain, eventually, record, working

LIMIT = 0.5
FAILURES = "SELECT payload, failures, error ~ 'TimeLimitError.*time limit' FROM racekit_jobs"


def sleeps(job):
    time.sleep(PATIENCE)


def spins(job):
    while True:
        with suppress(Exception):
            sum(range(100))


def queries(job):
    job.db.execute("SELECT pg_sleep(3600)")


def swallows_the_interruption(job):
    with suppress(BaseException):
        spins(job)


def exits_as_a_command_does(job):
    try:
        sleeps(job)
    except KeyboardInterrupt:
        sys.exit("Aborted!")


async def awaits(job):
    await asyncio.Event().wait()


async def blocks_its_loop(job):
    time.sleep(PATIENCE)


def three_jobs(table, hang):
    """Enqueues them. Returns a handler that hangs on the second, and the list of its calls."""
    calls = []

    def handler(job):
        calls.append(job.payload)
        if job.task == "slow":
            record(job)
            return hang(job)
        return None

    with table.transaction():
        for task, payload in ("quick", 1), ("slow", 2), ("quick", 3):
            queue.enqueue(table, task, payload)
    return handler, calls


@pytest.mark.parametrize(
    "hang",
    [
        sleeps,
        spins,
        queries,
        swallows_the_interruption,
        exits_as_a_command_does,
        awaits,
        blocks_its_loop,
    ],
)
def test_a_job_past_its_limit_fails_alone(table, scratch, monkeypatch, hang):
    if hang is blocks_its_loop:
        monkeypatch.setattr(watchdog, "GRACE_SECONDS", 2)
    handler, calls = three_jobs(table, hang)
    drain(scratch, handler, batch_size=10, time_limit=LIMIT, backoff=an_hour)
    assert (calls, table.column("TABLE effects")) == ([1, 2, 3], [])
    assert table.execute(FAILURES).fetchall() == [(2, 1, True)]


def test_the_applications_own_connection_is_usable_after_an_interruption(table, scratch):
    queue.enqueue_many(table, "t", [PATIENCE, 0])
    with scratch.connect(autocommit=True) as own:

        def handler(job):
            own.execute("SELECT pg_sleep(%s)", [job.payload])

        drain(scratch, handler, time_limit=LIMIT, backoff=an_hour)
    assert table.column("SELECT payload FROM racekit_history") == [0]


def test_a_handler_that_cannot_be_stopped_is_left_behind(table, scratch, monkeypatch):
    monkeypatch.setattr(watchdog, "GRACE_SECONDS", 0.1)
    released, late_errors = threading.Event(), []

    def is_stuck(job):
        with suppress(BaseException):
            released.wait(PATIENCE)
        try:
            job.db.execute("INSERT INTO effects VALUES (20)")
        except Exception as error:
            late_errors.append(error)

    handler, calls = three_jobs(table, is_stuck)
    with working(scratch, handler, batch_size=10, time_limit=LIMIT, backoff=an_hour):
        eventually(lambda: len(table.column("TABLE racekit_history")) == 2)
        released.set()
    assert (calls.count(2), len(late_errors), table.column("TABLE effects")) == (1, 1, [])
    assert table.execute(FAILURES).fetchall() == [(2, 1, True)]


def test_a_thread_that_outlives_its_job_cannot_write_in_the_next(table, scratch):
    next_job_has_begun, late = threading.Event(), []

    def write_late(db):
        next_job_has_begun.wait(PATIENCE)
        db.execute("INSERT INTO effects VALUES (20)")

    def handler(job):
        record(job)
        if job.payload == 1:
            late.append(pool.submit(write_late, job.db))
            return late[0]
        next_job_has_begun.set()
        late[0].exception(PATIENCE)
        return None

    queue.enqueue_many(table, "t", [1, 2])
    with ThreadPoolExecutor(1) as pool:
        drain(scratch, handler, batch_size=10, time_limit=LIMIT, backoff=an_hour)
    assert table.column("TABLE effects") == [2]


@pytest.mark.parametrize(("batch_size", "uses_db"), [(1, False), (10, False), (10, True)])
@pytest.mark.parametrize("key", [None, "k"])
def test_status_names_the_longest_running_job(
    table, scratch, monkeypatch, batch_size, uses_db, key
):
    monkeypatch.setattr(watchdog, "SLOW_SECONDS", 0)
    started, released = SimpleQueue(), threading.Event()

    def handler(job):
        if job.task != "quick":
            if uses_db:
                record(job)
            started.put(job.task)
            released.wait(PATIENCE)

    def status(*options):
        return CliRunner().invoke(
            app, ["queue", "status", "--dsn", scratch.conninfo, *options], env={"COLUMNS": "200"}
        )

    queue.enqueue(table, "quick")
    slow = queue.enqueue(table, "export", 1, key=key)
    queue.enqueue(table, "waiting", queue="other", key="held")
    with working(scratch, handler, batch_size=batch_size), scratch.connect() as enqueuer:
        started.get(timeout=PATIENCE)
        # An enqueue that locks a job is not running it.
        queue.enqueue(enqueuer, "waiting", queue="other", key="held")
        eventually(lambda: upkeep.running_jobs(table)[0]["is_exact"])
        text, running = status().stdout, json.loads(status("--json").stdout)["running"]
        released.set()
    assert f"Running longest: job {slow} (export), for " in text
    assert [job["id"] for job in running] == [slow]
    assert upkeep.running_jobs(table) == []


def test_status_does_not_guess_a_time_that_the_server_hides(table, scratch):
    table.execute("GRANT SELECT ON racekit_jobs, racekit_companions TO pg_signal_backend")
    table.execute(f"GRANT USAGE ON SCHEMA {scratch.schema} TO pg_signal_backend")
    queue.enqueue(table, "t")
    with table.transaction(), scratch.connect(autocommit=True) as stranger:
        table.execute("SELECT racekit_claim('default', 1)")
        stranger.execute("SET ROLE pg_signal_backend")
        assert [job["seconds"] for job in upkeep.running_jobs(stranger)] == [None]
