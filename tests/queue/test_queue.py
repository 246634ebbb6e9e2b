import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from queue import SimpleQueue

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

from racekit import RacekitError, after_commit, defer_enqueues, queue
from racekit.queue import upkeep
from tests.queue.workers import PATIENCE, drain, record, working

SCRIPTS = Path(__file__).parent / "scripts"


def test_a_job_exists_only_if_its_transaction_commits(table, scratch):
    with table.transaction(force_rollback=True):
        queue.enqueue(table, "t", 1)
    with table.transaction():
        queue.enqueue_many(table, "t", [2, 3])
        drain(scratch, record)
        assert table.column("TABLE effects") == []
    drain(scratch, {"t": record})
    assert table.column("TABLE effects") == [2, 3]
    assert table.column("SELECT payload FROM racekit_history") == [2, 3]
    assert table.column("TABLE racekit_jobs") == []


def test_payloads_and_names_arrive_as_they_were_sent(table, scratch):
    payloads, seen = [None, "'; --%s \0 \ud800 é", {"a": [1.5, 10**30]}, []], []
    name = "it's 100% \\"
    assert len(queue.enqueue_many(table, name, iter(payloads), queue=name)) == 4
    assert queue.enqueue_many(table, "t", []) == []
    drain(scratch, seen.append, queue=name, batch_size=3)
    assert [(job.task, job.payload) for job in seen] == [(name, p) for p in payloads]


@pytest.mark.parametrize(
    "bad", [{"run_at": datetime(2030, 1, 1)}, {"key": ""}, {"payload": object()}, {"queue": "\0"}]
)
def test_bad_input_does_not_abort_the_callers_transaction(table, bad):
    with table.transaction():
        with pytest.raises((ValueError, TypeError)):
            queue.enqueue(table, "t", **bad)
        assert queue.enqueue(table, "t") == 1


def test_every_client_enqueues_in_its_own_transaction(table, scratch):
    import asyncpg
    import psycopg2
    from sqlalchemy import create_engine
    from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
    from sqlalchemy.orm import Session

    params, now = conninfo_to_dict(scratch.conninfo), datetime.now(UTC)
    engine = create_engine("postgresql+psycopg2://", connect_args=params)
    plain = psycopg2.connect(scratch.conninfo)
    for client in plain, Session(engine), engine.connect():
        queue.enqueue(client, "t", 0)
        assert queue.first_delivery(client, "m")
        client.rollback()
        queue.enqueue(client, "t", 1, run_at=now)
        client.commit()
        client.close()
    autocommit = engine.connect().execution_options(isolation_level="AUTOCOMMIT")
    with autocommit, pytest.raises(RacekitError, match="inside the transaction"):
        queue.first_delivery(autocommit, "m")
    engine.dispose()

    async def main():
        names = {name: params.get(name) for name in ("host", "port", "user", "password")}
        names |= {"database": params["dbname"], "server_settings": {"search_path": scratch.schema}}
        engine = create_async_engine("postgresql+asyncpg://", connect_args=names)
        connection = await psycopg.AsyncConnection.connect(scratch.conninfo)
        for client in connection, AsyncSession(engine):
            await queue.aenqueue_many(client, "t", [0])
            assert await queue.afirst_delivery(client, "m")
            await client.rollback()
            await queue.aenqueue(client, "t", 1, run_at=now)
            await client.commit()
            await client.close()
        await engine.dispose()
        raw = await asyncpg.connect(**names)
        await queue.aenqueue(raw, "t", 1, key="k")
        with pytest.raises(RacekitError, match="inside the transaction"):
            await queue.afirst_delivery(raw, "m")
        pool = asyncpg.create_pool(**names, min_size=1)
        async with pool, pool.acquire() as pooled, pooled.transaction():
            assert await queue.afirst_delivery(pooled, "m")
        await raw.close()

    asyncio.run(main())
    subprocess.run([sys.executable, SCRIPTS / "on_django.py", scratch.conninfo], check=True)
    assert table.column("SELECT payload FROM racekit_jobs") == [1] * 7


def test_a_job_waits_for_its_time(table, scratch):
    queue.enqueue(table, "t", 1, run_at=datetime.now(UTC) + timedelta(hours=1))
    queue.enqueue(table, "t", 2, run_at=datetime.now(UTC) - timedelta(hours=1))
    drain(scratch, record)
    assert table.column("TABLE effects") == [2]


@pytest.mark.parametrize("how", ["raises", "swallows", "breaks a deferred constraint", "commits"])
def test_a_failure_neither_undoes_nor_repeats_its_batch(table, scratch, caplog, how):
    # xdist cannot carry a captured log that has the error's lone surrogate.
    caplog.set_level("CRITICAL", "racekit.queue")
    calls = []

    def handler(job):
        calls.append(job.payload)
        record(job)
        after_commit(calls.append, -job.payload, using=job.db)
        if job.payload != 2:
            return
        if how == "raises":
            raise ValueError("no \0 \ud800")
        if how == "commits":
            job.db.commit()
        with suppress(psycopg.DataError):
            job.db.execute("SELECT 1/0" if how == "swallows" else "INSERT INTO effects VALUES (1)")

    queue.enqueue_many(table, "t", [1, 2, 3])
    drain(scratch, handler, batch_size=10, backoff=lambda attempt: 3600)
    assert (calls, table.column("TABLE effects")) == ([1, 2, 3, -1, -3], [1, 3])
    assert table.execute("SELECT id, failures, crashes FROM racekit_jobs").fetchall() == [(2, 1, 0)]


def test_retries_end_in_the_dead_letters_and_requeue_keeps_the_message_id(table, scratch):
    seen = []

    def handler(job):
        seen.append((job.attempt, job.message_id))
        raise KeyError("gone")

    queue.enqueue(table, "t")
    drain(scratch, handler, max_failures=3, backoff=lambda attempt: 0)
    (dead,) = upkeep.dead_jobs(table)
    assert (dead["failures"], dead["crashes"], "KeyError: 'gone'" in dead["error"]) == (3, 0, True)
    assert upkeep.requeue(table, None) == [dead["id"]]
    drain(scratch, handler, max_failures=1)
    assert seen == [(attempt, seen[0][1]) for attempt in (1, 2, 3, 1)]


def test_a_job_that_kills_its_worker_is_dead_lettered_alone(table, scratch):
    queue.enqueue_many(table, "t", [1, 2, 3])
    deaths = 0
    while (
        subprocess.run([sys.executable, SCRIPTS / "dying_worker.py", scratch.conninfo]).returncode
        == -9
    ):
        deaths += 1
        # Granted once the server has noticed the death, and leaves no mark on the rows.
        with table.transaction():
            table.execute("LOCK racekit_jobs IN EXCLUSIVE MODE")
    assert (deaths, sorted(table.column("TABLE effects"))) == (3, [1, 3])
    assert [(job["payload"], job["crashes"]) for job in upkeep.dead_jobs(table)] == [(2, 3)]


def test_two_workers_never_share_a_job(table, scratch):
    both_busy, seen = threading.Barrier(2), SimpleQueue()

    def handler(job):
        both_busy.wait(PATIENCE)
        seen.put(job.payload)

    queue.enqueue_many(table, "t", range(6))
    with working(scratch, handler), working(scratch, handler):
        assert sorted(seen.get(timeout=PATIENCE) for _ in range(6)) == list(range(6))


def test_a_worker_wakes_on_notify_and_reconnects(table, scratch):
    seen = SimpleQueue()

    def handler(job):
        after_commit(seen.put, (job.payload, job.db.info.backend_pid), using=job.db)

    with working(scratch, handler, poll_seconds=3600):
        for payload in range(3):
            queue.enqueue(table, "t", payload)
            got, backend = seen.get(timeout=PATIENCE)
            assert got == payload
        table.execute("SELECT pg_terminate_backend(%s)", [backend])
        queue.enqueue(table, "t", "again")
        assert seen.get(timeout=PATIENCE)[0] == "again"


def test_stopping_gives_the_rest_of_the_batch_back_unblamed(table, scratch):
    queue.enqueue_many(table, "t", [1, 2, 3])
    worker = queue.Worker(scratch.conninfo, lambda job: worker.stop(), batch_size=10)
    worker.run()
    assert table.column("SELECT payload FROM racekit_history") == [1]
    drain(scratch, record, batch_size=10)
    assert table.column("SELECT crashes FROM racekit_history") == [0, 0, 0]


def test_partitions_appear_by_themselves_and_retention_drops_old_ones(table, scratch):
    partitions = "SELECT inhrelid::regclass::text FROM pg_inherits ORDER BY 1"
    current = table.column(partitions)
    table.execute(f"DROP TABLE {', '.join(current)}")
    table.execute(
        "CREATE TABLE racekit_history_2020_01 PARTITION OF racekit_history "
        "FOR VALUES FROM ('2020-01-01Z') TO ('2020-02-01Z');"
        "INSERT INTO racekit_received VALUES ('old', '2020-01-01'), ('new', now())"
    )
    queue.enqueue(table, "t", 1)
    drain(scratch, record)
    assert upkeep.prune(table, 1e12) == ([], 0)
    assert upkeep.prune(table, 0) == (["racekit_history_2020_01"], 1)
    assert (table.column(partitions), len(table.column("TABLE racekit_history"))) == (current, 1)


def test_installing_is_safe_twice_and_at_once_and_refuses_a_newer_table(scratch):
    def install(_):
        with scratch.connect() as connection:
            return queue.install(connection)

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(install, range(4))) == [False, False, False, True]
    with scratch.connect() as connection:
        connection.execute("UPDATE racekit_schema SET version = 99")
        with pytest.raises(RacekitError, match="Upgrade racekit"):
            queue.install(connection)


def test_a_repeat_is_dropped_unless_the_first_delivery_rolled_back(table):
    with table.transaction(force_rollback=True):
        assert queue.first_delivery(table, "m")
    with pytest.raises(RacekitError, match="inside the transaction"):
        queue.first_delivery(table, "m")
    for is_new in True, False:
        with table.transaction():
            assert queue.first_delivery(table, "m") is is_new


def a_generator(job):
    yield


@pytest.mark.parametrize(
    ("handlers", "options", "complaint"),
    [
        ({"fail": "app.fail"}, {}, "'fail' must be a function"),
        ({}, {}, "has no handlers"),
        ({record: record}, {}, "a task's name"),
        (lambda: None, {}, "takes one argument"),
        ({"t": a_generator}, {}, "has a yield"),
        (record, {"queue": ""}, "queue must be text"),
        (record, {"poll_seconds": 0}, "above 0"),
        (record, {"time_limit": "5m"}, "number of seconds"),
    ],
)
def test_a_worker_that_could_finish_no_job_is_refused(handlers, options, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        queue.Worker("", handlers, **options)


def test_a_worker_does_not_start_where_it_cannot_claim(table, scratch):
    def read_only():
        connection = scratch.connect(autocommit=True)
        connection.execute("SET default_transaction_read_only = on")
        return connection

    with pytest.raises(psycopg.errors.ReadOnlySqlTransaction):
        queue.Worker(read_only, record).run(until_empty=True)


def test_a_worker_leaves_a_server_that_became_read_only(table, scratch):
    connections = []

    def connect():
        connections.append(scratch.connect())
        return connections[-1]

    def handler(job):
        record(job)
        if job.payload == 1:
            # Through libpq, since the worker undoes the settings that it sees a job make.
            failover = b"SET default_transaction_read_only = on"
            after_commit(job.db.pgconn.exec_, failover, using=job.db)

    queue.enqueue_many(table, "t", [1, 2])
    queue.Worker(connect, handler).run(until_empty=True)
    assert (table.column("TABLE effects"), len(connections)) == ([1, 2], 2)


def test_a_failed_callback_neither_stops_the_worker_nor_repeats_its_job(table, scratch, caplog):
    def handler(job):
        record(job)
        after_commit(int, "no number", using=job.db)

    queue.enqueue_many(table, "t", [1, 2])
    drain(scratch, handler)
    assert table.column("SELECT failures + crashes FROM racekit_history") == [0, 0]
    assert "the transaction did commit" in caplog.text


def test_a_connection_may_have_any_encoding_and_rows(table, scratch):
    seen = []
    queue.enqueue(table, "é")
    connect = partial(scratch.connect, client_encoding="latin1", row_factory=psycopg.rows.dict_row)
    queue.Worker(connect, {"é": seen.append}).run(until_empty=True)
    assert len(seen) == 1


def test_behind_a_pooler_a_worker_does_not_listen(table, scratch, monkeypatch):
    channels = []

    def handler(job):
        channels.append(job.db.execute("SELECT pg_listening_channels()").fetchall())

    queue.enqueue(table, "t")
    drain(scratch, handler)
    # What gives a pooler away: it greets each client with a process id of its own making.
    monkeypatch.setattr(psycopg.ConnectionInfo, "backend_pid", -1)
    queue.enqueue(table, "t")
    drain(scratch, handler)
    assert channels == [[("racekit_jobs",)], []]


def test_the_relay_keeps_a_job_that_a_deferring_client_failed_to_publish(table, scratch):
    def broker_is_down(job):
        raise ConnectionError

    queue.enqueue(table, "t")
    drain(scratch, queue.relay_to(defer_enqueues(broker_is_down)), backoff=lambda attempt: 3600)
    assert table.column("SELECT failures FROM racekit_jobs") == [1]
