"""What a handler can and cannot do to its worker, and to the jobs around it."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psycopg
import pytest
from psycopg.rows import dict_row
from psycopg_pool import ConnectionPool

from racekit import RacekitError, after_commit, queue
from racekit.queue import upkeep
from tests.queue.workers import an_hour, drain, record

FAILED = "SELECT payload FROM racekit_jobs WHERE failures = 1 AND crashes = 0"


async def record_or_fail(job):
    await asyncio.sleep(0)
    record(job)
    if job.payload == 2:
        raise ValueError


async def forgets_to_await(job):
    return record_or_fail(job)


def hands_to_a_thread(job):
    pool = ThreadPoolExecutor(1)
    future = pool.submit(asyncio.run, record_or_fail(job))
    pool.shutdown(wait=False)
    return future


async def is_cancelled(job):
    record(job)
    if job.payload == 2:
        raise asyncio.CancelledError


@pytest.mark.parametrize("in_a_loop", [False, True])
@pytest.mark.parametrize(
    "handler", [record_or_fail, forgets_to_await, hands_to_a_thread, is_cancelled]
)
def test_a_job_is_done_only_when_its_handler_has_finished(table, scratch, handler, in_a_loop):
    async def main():
        drain(scratch, handler, backoff=an_hour)

    queue.enqueue_many(table, "t", [1, 2, 3])
    if in_a_loop:
        asyncio.run(main())
    else:
        drain(scratch, handler, backoff=an_hour)
    assert (table.column("TABLE effects"), table.column(FAILED)) == ([1, 3], [2])


def test_inside_a_loop_a_worker_that_cannot_start_says_why(scratch):
    async def main():
        drain(scratch, record)

    with pytest.raises(RacekitError, match="racekit queue install"):
        asyncio.run(main())


def test_a_generator_behind_a_decorator_fails_its_job(table, scratch):
    queue.enqueue(table, "t", 1)
    drain(scratch, lambda job: (record(each) for each in [job]), backoff=an_hour)
    assert table.column(FAILED) == [1]


def run_three(table, scratch, second, announced=None):
    """Runs one batch whose middle job also calls `second`. Returns the payloads that ran."""
    calls = []

    def handler(job):
        calls.append(job.payload)
        record(job)
        if announced is not None:
            after_commit(announced.append, job.payload, using=job.db)
        if job.payload == 2:
            second(job.db)

    queue.enqueue_many(table, "t", [1, 2, 3])
    drain(scratch, handler, batch_size=10, backoff=an_hour)
    return calls


@pytest.mark.parametrize(
    "sql",
    [
        "BEGIN; INSERT INTO effects VALUES (20); COMMIT;",
        "/* done */ end",
        "ROLLBACK",
        "abort; INSERT INTO effects VALUES (20)",
        "COMMIT AND CHAIN",
        "PREPARE TRANSACTION 'later'",
    ],
)
@pytest.mark.parametrize("swallows", [False, True])
def test_sql_that_would_end_the_transaction_is_refused_once(table, scratch, sql, swallows):
    def second(db):
        with suppress(*[Exception] * swallows):
            psycopg.ClientCursor(db).execute(sql)

    announced = []
    assert run_three(table, scratch, second, announced) == [1, 2, 3]
    assert table.column("TABLE effects") == announced == [1, 3]
    (dead,) = upkeep.dead_jobs(table)
    assert (dead["payload"], dead["failures"], dead["crashes"]) == (2, 1, 0)
    assert dead["error"].strip().endswith("`with job.db.transaction():`.")


@pytest.mark.parametrize(
    "sql",
    [
        "SAVEPOINT mine; INSERT INTO effects VALUES (20); ROLLBACK TO mine",
        "SELECT CASE WHEN true THEN '; COMMIT' END -- ; rollback",
        "DO $$ BEGIN PERFORM 1; END $$",
        "CREATE TEMP TABLE staging (n int) ON COMMIT DROP",
    ],
)
def test_sql_that_only_looks_like_it_runs(table, scratch, sql):
    run_three(table, scratch, lambda db: db.execute(sql))
    assert table.column("SELECT payload FROM racekit_history") == [1, 2, 3]


@pytest.mark.parametrize(
    ("sql", "calls", "effects"),
    [
        (b"COMMIT", [1, 2, 3], [1, 2, 3]),
        (b"COMMIT AND CHAIN", [1, 2, 3], [1, 2, 3]),
        (b"ROLLBACK", [1, 2, 1, 3], [1, 3]),
    ],
)
def test_a_transaction_ended_through_libpq_repeats_no_write(table, scratch, sql, calls, effects):
    assert run_three(table, scratch, lambda db: db.pgconn.exec_(sql)) == calls
    assert table.column("TABLE effects") == effects
    assert [job["payload"] for job in upkeep.dead_jobs(table)] == [2]


def test_a_query_left_unfinished_fails_its_job_and_blocks_no_other(table, scratch):
    streams = []

    def second(db):
        streams.append(db.cursor().stream("SELECT generate_series(1, 10)"))
        next(streams[0])

    run_three(table, scratch, second)
    assert table.column("TABLE effects") == [1, 3]
    assert table.column("SELECT failures FROM racekit_jobs") == [1]


STATE = """
    SELECT current_user, session_user, coalesce(current_setting('app.tenant', true), ''),
           current_setting('search_path'), current_setting('TimeZone'),
           current_setting('client_encoding'), current_setting('transaction_read_only'),
           to_regclass('pg_temp.racekit_jobs'), (SELECT count(*) FROM pg_cursors)
"""


@pytest.mark.parametrize("batch_size", [1, 10])
@pytest.mark.parametrize(
    "sql",
    [
        "SET LOCAL search_path = nowhere",
        "SET search_path = nowhere; SET TimeZone = 'Asia/Tokyo'; SET client_encoding = latin1",
        "SELECT set_config('app.tenant', 'acme', true)",
        "SET app.tenant = 'acme'",
        "SET ROLE pg_monitor",
        "SET LOCAL SESSION AUTHORIZATION pg_monitor",
        "SET TRANSACTION READ ONLY; SET default_transaction_read_only = on",
        "CREATE TEMP TABLE racekit_jobs (); DECLARE open CURSOR WITH HOLD FOR TABLE racekit_jobs",
    ],
)
def test_a_jobs_settings_end_with_it(table, scratch, sql, batch_size):
    states = []

    def handler(job):
        states.append(job.db.execute(STATE).fetchone())
        job.db.execute(sql)
        job.db.row_factory, job.db.cursor_factory = dict_row, psycopg.RawCursor
        if job.payload == 2:
            raise ValueError

    queue.enqueue_many(table, "t", [1, 2, 3])
    drain(scratch, handler, batch_size=batch_size, backoff=an_hour)
    assert states == [states[0]] * 3
    assert table.column(FAILED) == [2]
    assert table.column("SELECT crashes FROM racekit_history") == [0, 0]


def test_the_settings_that_a_connection_was_opened_with_stay(table, scratch):
    seen = []

    def connect():
        connection = scratch.connect(autocommit=True, options="-c app.release=7")
        connection.execute("SET TimeZone = 'Asia/Tokyo'; SET app.region = 'eu'")
        connection.execute("SELECT set_config(%s, 'on', false)", ["app.is_worker"])
        return connection

    def handler(job):
        names = "TimeZone", "app.region", "app.is_worker", "app.release"
        seen.append([job.db.execute(f"SHOW {name}").fetchone()[0] for name in names])
        job.db.execute("SET app.region = 'us'; RESET TimeZone")

    queue.enqueue_many(table, "t", [1, 2])
    queue.Worker(connect, handler).run(until_empty=True)
    assert seen == [["Asia/Tokyo", "eu", "on", "7"]] * 2


def test_a_callback_may_use_the_connection_after_its_job(table, scratch):
    def afterwards(job):
        job.db.execute("INSERT INTO effects VALUES (%s)", [-job.payload])
        job.db.execute("SET search_path = nowhere")

    def handler(job):
        record(job)
        after_commit(afterwards, job, using=job.db)

    queue.enqueue_many(table, "t", [1, 2])
    drain(scratch, handler)
    assert table.column("TABLE effects") == [1, -1, 2, -2]
    assert table.column("SELECT crashes FROM racekit_history") == [0, 0]


def test_a_connection_kept_from_an_earlier_job_cannot_write_unprotected(table, scratch):
    kept = []

    def handler(job):
        if not kept:
            kept.append(job.db)
        kept[0].execute("INSERT INTO effects VALUES (%s)", [job.payload])

    queue.enqueue_many(table, "t", [1, 2])
    drain(scratch, handler, backoff=an_hour)
    assert (table.column("TABLE effects"), table.column(FAILED)) == ([1], [2])


def test_a_pools_connection_comes_back_unwatched(table, scratch):
    queue.enqueue(table, "t", 1)
    with ConnectionPool(scratch.conninfo, min_size=1) as pool:
        queue.Worker(pool.connection, record).run(until_empty=True)
        with pool.connection() as connection:
            assert connection.execute("SELECT pg_listening_channels(); COMMIT").fetchall() == []
    assert table.column("TABLE effects") == [1]
