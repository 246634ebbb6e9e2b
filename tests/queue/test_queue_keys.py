"""Enqueues with a key."""

from datetime import UTC, datetime, timedelta

import pytest

from racekit import queue
from tests.queue.workers import an_hour, drain, record


def test_a_key_merges_with_a_waiting_job_and_holds_it_until_the_commit(table, scratch):
    first = queue.enqueue(table, "t", 1, key="k")
    with table.transaction():
        assert queue.enqueue(table, "t", 2, key="k") == first
        drain(scratch, record)
        assert table.column("TABLE effects") == []
    drain(scratch, record)
    assert table.column("TABLE effects") == [1]


def test_a_key_does_not_merge_with_a_running_job(table, scratch):
    def handler(job):
        record(job)
        if job.payload == 1:
            queue.enqueue(table, "t", 2, key="k")

    queue.enqueue(table, "t", 1, key="k")
    drain(scratch, handler)
    assert table.column("TABLE effects") == [1, 2]


@pytest.mark.parametrize("merges_with", ["its own job", "a finished job of its batch"])
def test_a_handler_does_not_merge_a_job_into_its_own_batch(table, scratch, merges_with):
    def handler(job):
        record(job)
        if job.payload == 2:
            queue.enqueue(job.db, "t", 3, key="b" if merges_with == "its own job" else "a")

    queue.enqueue(table, "t", 1, key="a")
    queue.enqueue(table, "t", 2, key="b")
    drain(scratch, handler, batch_size=10)
    assert table.column("TABLE effects") == [1, 2, 3]
    assert table.column("TABLE racekit_companions") == []


def test_one_transaction_merges_its_own_enqueues(table):
    with table.transaction():
        assert len({queue.enqueue(table, "t", key="k") for _ in range(3)}) == 1


def test_a_key_brings_a_scheduled_job_forward(table, scratch):
    queue.enqueue(table, "t", 1, key="k", run_at=datetime.now(UTC) + timedelta(days=1))
    queue.enqueue(table, "t", 2, key="k")
    drain(scratch, record)
    assert table.column("TABLE effects") == [1]


def test_a_key_does_not_cancel_a_backoff(table, scratch):
    first = queue.enqueue(table, "t", key="k")
    drain(scratch, lambda job: 1 / 0, backoff=an_hour)
    before = table.execute("TABLE racekit_jobs").fetchall()
    assert queue.enqueue(table, "t", key="k") == first
    assert table.execute("TABLE racekit_jobs").fetchall() == before


@pytest.mark.parametrize("run_at", [None, datetime(2020, 1, 1, tzinfo=UTC)])
@pytest.mark.parametrize("crashes", [0, 1])
@pytest.mark.parametrize("rolls_back", [True, False])
def test_an_enqueue_neither_adds_nor_hides_a_crash(table, scratch, run_at, crashes, rolls_back):
    queue.enqueue(table, "t", 1, key="k")
    if crashes:
        with table.transaction(force_rollback=True):
            table.execute("SELECT racekit_claim('default', 1)")
    with table.transaction(force_rollback=rolls_back):
        queue.enqueue(table, "t", 2, key="k", run_at=run_at)
    drain(scratch, record)
    assert table.execute("SELECT payload, crashes FROM racekit_history").fetchall() == [
        (1, crashes)
    ]
