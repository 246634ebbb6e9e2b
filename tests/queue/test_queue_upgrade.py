"""From version 1 of the job table to the current one."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from pathlib import Path

import psycopg
import pytest
from typer.testing import CliRunner

from racekit import RacekitError, queue
from racekit.cli.commands import app
from racekit.queue import schema, upkeep
from tests.queue.workers import PATIENCE, drain, eventually

TABLES = "racekit_jobs", "racekit_dead_jobs", "racekit_history", "racekit_received"
INSTALLATION = uuid.UUID("15708bf1-8209-4151-852b-6815764bc355")
KEYED = "SELECT id FROM racekit_jobs WHERE key IS NOT NULL ORDER BY id"


@pytest.fixture
def old(scratch):
    with scratch.connect(autocommit=True) as connection:
        connection.execute(files("racekit.queue").joinpath("version_1.sql").read_bytes())
        connection.execute(Path(__file__).with_name("rows_of_version_1.sql").read_bytes())
        yield connection


def contents(connection):
    return [connection.execute(f"TABLE {name} ORDER BY 1").fetchall() for name in TABLES]


def with_printed_sql(connection):
    printed = CliRunner().invoke(app, ["queue", "install", "--sql", "--from-version", "1"])
    connection.execute(printed.stdout)


@pytest.mark.parametrize("upgrade", [queue.install, with_printed_sql])
def test_every_row_survives_and_every_job_can_run(old, scratch, upgrade):
    before, seen = contents(old), []
    assert [len(rows) for rows in before] == [5, 2, 2, 1]
    upgrade(old)
    # A project's first migration may have installed the newest version already.
    with_printed_sql(old)
    assert (contents(old), queue.install(old)) == (before, False)
    assert old.execute("TABLE racekit_companions ORDER BY id").fetchall() == [(5,), (8,)]

    with old.transaction(force_rollback=True):
        assert queue.enqueue(old, "waiting", key="waiting-key") == 8
        assert not queue.first_delivery(old, "a-message")
    assert upkeep.requeue(old, None) == [3, 4]
    assert queue.enqueue(old, "new", 10) == 10
    for name in "default", "mail":
        drain(scratch, seen.append, queue=name)
    assert [(job.payload, job.attempt) for job in seen] == [(n, 1) for n in (7, 8, 3, 4, 10, 9)]
    assert seen[0].message_id == str(uuid.uuid5(INSTALLATION, "7"))
    assert contents(old)[0] == before[0][:2]


def test_before_the_upgrade_enqueues_work_and_a_worker_says_what_to_do(old, scratch):
    assert queue.enqueue(old, "new") == 10
    with pytest.raises(RacekitError, match=r"version 1, .* Run: racekit queue install"):
        drain(scratch, print)


def test_a_batch_of_the_old_worker_goes_on_through_the_upgrade(old, scratch):
    def claim():
        ((claimed,),) = worker.execute("SELECT racekit_claim('default', 1)::text")
        ids, _tasks, _payloads, _tries, interrupted = json.loads(claimed)
        assert not interrupted
        return ids

    with scratch.connect() as worker:
        for expected in [7], [8]:
            assert claim() == expected
            queue.install(old)
            worker.execute("SELECT racekit_complete(%s::bigint[])", [expected])
            worker.commit()
    assert old.execute("TABLE racekit_companions").fetchall() == old.execute(KEYED).fetchall()


def test_the_upgrade_waits_for_an_open_enqueue_and_takes_it_along(old, scratch):
    with scratch.connect() as request, scratch.connect() as deploy, ThreadPoolExecutor(1) as pool:
        queue.enqueue(request, "t", key="open")
        deploy.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        waiting = f"SELECT pg_blocking_pids({deploy.info.backend_pid})"
        upgraded = pool.submit(queue.install, deploy)
        eventually(lambda: old.execute(waiting).fetchone()[0])
        request.commit()
        assert upgraded.result(PATIENCE)
    companions = old.execute("TABLE racekit_companions ORDER BY id").fetchall()
    assert companions == old.execute(KEYED).fetchall() == [(5,), (8,), (10,)]


def test_the_upgrade_gives_way_to_a_long_transaction(old, scratch, monkeypatch):
    monkeypatch.setattr(schema, "_UPGRADE_WAIT_SECONDS", 0.002)
    with scratch.connect() as request:
        queue.enqueue(request, "t")
        with pytest.raises(RacekitError, match="Run this again"):
            queue.install(old)
    assert queue.install(old)


def test_the_upgrade_goes_to_the_schema_that_has_the_table(old, scratch):
    old.execute(f"CREATE SCHEMA first; SET search_path = first, {scratch.schema}")
    with pytest.raises(psycopg.errors.RaiseException, match="Put that first"):
        with_printed_sql(old)
    with old.transaction():
        assert queue.install(old)
        assert old.execute("SELECT current_schema()").fetchone() == ("first",)
    # Without CASCADE, this works only on an empty schema.
    old.execute("DROP SCHEMA first")
    assert queue.enqueue(old, "t", key="new") == 10


def test_a_role_keeps_its_rights(old, scratch):
    def connect():
        connection = scratch.connect(autocommit=True)
        connection.execute("SET ROLE pg_signal_backend")
        return connection

    old.execute(
        f"GRANT USAGE ON SCHEMA {scratch.schema} TO pg_signal_backend;"
        f"GRANT ALL ON ALL TABLES IN SCHEMA {scratch.schema} TO pg_signal_backend;"
        "ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC"
    )
    queue.install(old)
    users = []
    with connect() as application:
        queue.enqueue(application, "t", key="new")

    def handler(job):
        users.extend(job.db.execute("SELECT current_user").fetchone())

    queue.Worker(connect, handler).run(until_empty=True)
    assert users == ["pg_signal_backend"] * 3
