"""`no_enqueue_in_transaction()` blocks side by side, and in other units of work."""

import asyncio
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import racekit
from racekit.probes import stream, units
from racekit.probes.publications import Publication, publishing

PATIENCE = 60


def work(*, safely):
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("CREATE TABLE orders (id int)")
        db.execute("INSERT INTO orders VALUES (1)")
        if safely:
            db.commit()
        with publishing(Publication("queue", "send")):
            pass
        db.commit()


def raises(body):
    try:
        with racekit.no_enqueue_in_transaction():
            body()
    except racekit.UnsafeEnqueueError:
        return True
    return False


@pytest.mark.parametrize("first_is_safe", [True, False])
def test_overlapping_blocks_each_judge_their_own_thread(first_is_safe):
    first_in, second_in = threading.Event(), threading.Event()

    def first():
        first_in.set()
        assert second_in.wait(PATIENCE)
        work(safely=first_is_safe)

    def second():
        second_in.set()
        ended.result(PATIENCE)
        work(safely=not first_is_safe)

    listeners = stream.listeners
    with ThreadPoolExecutor() as pool:
        ended = pool.submit(raises, first)
        assert first_in.wait(PATIENCE)
        assert (raises(second), ended.result()) == (first_is_safe, not first_is_safe)
    assert stream.listeners == listeners and units.current() is None


def test_overlapping_blocks_each_judge_their_own_task():
    async def request(barrier, safely):
        with racekit.no_enqueue_in_transaction():
            await barrier.wait()
            work(safely=safely)
            await barrier.wait()

    async def main():
        barrier = asyncio.Barrier(2)
        requests = [request(barrier, safely) for safely in (False, True)]
        return await asyncio.gather(*requests, return_exceptions=True)

    assert [type(each) for each in asyncio.run(main())] == [racekit.UnsafeEnqueueError, type(None)]


@pytest.mark.parametrize("safely", [True, False])
def test_a_block_judges_the_threads_that_it_starts(safely):
    with ThreadPoolExecutor() as pool:
        assert raises(lambda: pool.submit(work, safely=safely).result()) is not safely


def test_a_block_inside_a_request_raises_and_leaves_the_request_as_it_was():
    def body():
        assert units.entered() is request
        work(safely=False)

    with units.running(units.Unit("request")) as request:
        assert raises(body)
        assert units.current() is request


def test_an_inner_block_keeps_its_findings():
    inner = []
    assert not raises(lambda: inner.append(raises(lambda: work(safely=False))))
    assert inner == [True]
