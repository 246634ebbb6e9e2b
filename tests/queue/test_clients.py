import asyncio
import sqlite3
from contextlib import closing

import psycopg
import pytest

from racekit import RacekitError, queue


def test_a_connection_with_raw_cursors_can_enqueue(table, scratch):
    async def enqueue():
        connect = psycopg.AsyncConnection.connect
        async with await connect(scratch.conninfo, cursor_factory=psycopg.AsyncRawCursor) as db:
            await queue.aenqueue(db, "t", 2)

    with scratch.connect(cursor_factory=psycopg.RawCursor) as db:
        queue.enqueue(db, "t", 1)
    asyncio.run(enqueue())
    assert table.column("SELECT payload FROM racekit_jobs ORDER BY id") == [1, 2]


def test_a_connection_may_make_any_rows(table, scratch):
    with scratch.connect(row_factory=psycopg.rows.scalar_row) as db:
        assert (queue.enqueue(db, "t"), queue.first_delivery(db, "m")) == (1, True)


@pytest.mark.parametrize("function", [queue.enqueue, queue.first_delivery])
def test_a_missing_job_table_is_named_with_its_remedy(scratch, function):
    with scratch.connect() as db, pytest.raises(RacekitError, match="racekit queue install"):
        function(db, "t")


def test_sqlite_is_refused_by_name():
    with closing(sqlite3.connect(":memory:")) as db, pytest.raises(TypeError, match="PostgreSQL"):
        queue.enqueue(db, "t")


@pytest.mark.parametrize("payload", ["abc", {"order_id": 1}])
def test_one_payload_is_not_taken_for_many(table, payload):
    with pytest.raises(TypeError, match="list of payloads"):
        queue.enqueue_many(table, "t", payload)
