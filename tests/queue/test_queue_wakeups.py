"""An enqueue notifies only idle workers, and no job waits for a poll because of that."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from queue import SimpleQueue

import pytest

from racekit import queue
from tests.queue.workers import PATIENCE, eventually, working

NEVER = 3600
IS_IDLE = "SELECT racekit_is_held(racekit_lock_number('idle', 'default'))"


class Gate:
    """A handler that reports each job, and stays in one whose payload is "hold" until opened."""

    def __init__(self):
        self.seen, self.opened = SimpleQueue(), threading.Event()

    def __call__(self, job):
        self.seen.put(job.payload)
        if job.payload == "hold":
            self.opened.wait(PATIENCE)

    def next(self):
        return self.seen.get(timeout=PATIENCE)


def await_idle_worker(table):
    eventually(lambda: table.column(IS_IDLE)[0])


def test_an_enqueue_notifies_only_while_a_worker_of_its_queue_is_idle(table, scratch):
    def notifies(*arguments, **options):
        heard.clear()
        # A session hears its own notification as its statement ends.
        queue.enqueue(table, "t", *arguments, **options)
        return bool(heard)

    heard, gate = [], Gate()
    table.add_notify_handler(heard.append)
    table.execute("LISTEN racekit_jobs")
    with working(scratch, gate, poll_seconds=NEVER):
        await_idle_worker(table)
        assert not notifies(queue="other")
        assert notifies("hold")
        assert gate.next() == "hold"
        assert not notifies("while busy")
        gate.opened.set()
        assert gate.next() == "while busy"


@pytest.mark.parametrize("delay", [None, timedelta(seconds=0.3)])
def test_a_job_enqueued_while_busy_and_committed_while_idle_runs(table, scratch, delay):
    gate = Gate()
    queue.enqueue(table, "t", "hold")
    with working(scratch, gate, poll_seconds=NEVER), scratch.connect() as request:
        assert gate.next() == "hold"
        queue.enqueue(request, "t", "late", run_at=delay and datetime.now(UTC) + delay)
        gate.opened.set()
        await_idle_worker(table)
        request.commit()
        assert gate.next() == "late"


def test_a_job_that_a_rolled_back_enqueue_had_held_runs(table, scratch):
    gate = Gate()
    queue.enqueue(table, "t", "held", key="k")
    with scratch.connect() as request:
        queue.enqueue(request, "t", key="k")
        with working(scratch, gate, poll_seconds=NEVER):
            await_idle_worker(table)
            request.rollback()
            assert gate.next() == "held"


def test_an_idle_worker_is_woken_while_another_is_busy(table, scratch):
    gate = Gate()
    with working(scratch, gate, poll_seconds=NEVER), working(scratch, gate, poll_seconds=NEVER):
        for payload in "hold", 1, 2, 3:
            queue.enqueue(table, "t", payload)
            assert gate.next() == payload
        gate.opened.set()


def test_no_wakeup_is_lost_as_workers_go_between_busy_and_idle(table, scratch):
    seen = [SimpleQueue() for _ in range(2)]

    def client(number):
        dice = random.Random(number)
        with scratch.connect() as connection:
            for turn in range(150):
                queue.enqueue(connection, "t", [number, turn])
                connection.execute("SELECT pg_sleep(%s)", [dice.choice([0, 0, 0.001])])
                connection.commit()
                assert seen[number].get(timeout=PATIENCE) == turn

    def handler(job):
        seen[job.payload[0]].put(job.payload[1])

    with working(scratch, handler, poll_seconds=NEVER), ThreadPoolExecutor(2) as pool:
        list(pool.map(client, range(2)))
