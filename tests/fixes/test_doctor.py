import json
import subprocess
import sys

import psycopg
import pytest

from racekit import RacekitError, queue
from racekit.fixes.doctor import diagnosis, vacuum
from racekit.fixes.doctor.measure import measure

HOME_MADE = """
    CREATE TABLE "My jobs" (id serial PRIMARY KEY, kind text, status text DEFAULT 'pending',
                            run_at timestamptz DEFAULT now())
    WITH (autovacuum_vacuum_scale_factor = 0.5);
    CREATE INDEX ON "My jobs" (run_at);
    INSERT INTO "My jobs" (kind, status) SELECT 'mail', 'DONE' FROM generate_series(1, 20000);
    ANALYZE "My jobs"
"""


@pytest.fixture
def examine(scratch):
    def examine(table=None, wait=lambda seconds: None, **options):
        with scratch.connect(autocommit=True) as db:
            return measure(db, table, seconds=1, wait=wait, **options)

    return examine


def problems(found):
    return {c.name: c.remedy for c in diagnosis.table_checks(found) if c.status != "ok"}


def test_a_home_made_table_and_the_remedy_for_its_index(scratch, examine):
    with scratch.connect(autocommit=True) as db:
        db.execute(HOME_MADE)
        found = examine()
        assert (found.finished_rows, found.job_types) == (20_000, ["mail"])
        assert vacuum.project(1, found.rows, found.autovacuum).trigger == 50 + 10_000
        assert problems(found).keys() == {"retention", "index"}
        db.execute(problems(found)["index"])
    assert problems(examine()).keys() == {"retention"}


def test_racekits_and_procrastinates_own_tables_are_healthy(table, examine):
    from procrastinate.schema import SchemaManager

    queue.enqueue(table, "send_receipt")
    assert (problems(examine()), examine().job_types) == ({}, ["send_receipt"])
    table.execute(SchemaManager.get_schema().encode())
    assert problems(examine("procrastinate_jobs")) == {}
    with pytest.raises(RacekitError, match="procrastinate_jobs, racekit_jobs"):
        examine()


def test_churn_is_measured_and_an_old_transaction_is_named(table, scratch, examine):
    def churn(seconds):
        with scratch.connect(autocommit=True) as db:
            queue.enqueue_many(db, "t", range(100))
            db.execute("DELETE FROM racekit_jobs WHERE id <= 50")
        # A backend reports its statistics as it exits.
        while table.column("SELECT sum(n_tup_del) FROM pg_stat_user_tables") != [50]:
            pass

    with scratch.connect() as idle:
        idle.execute("INSERT INTO effects VALUES (1)")
        found = examine(wait=churn, old_seconds=0)
        assert f"pg_terminate_backend({idle.info.backend_pid})" in str(found.holders)
    assert found.jobs_per_second == pytest.approx(2 * found.dead_per_second)
    assert found.dead_per_second > 0


@pytest.mark.parametrize(
    "claim", ["SELECT 1; COMMIT; BEGIN READ WRITE; DELETE FROM racekit_jobs; COMMIT", "nonsense"]
)
def test_it_only_reads(table, examine, claim):
    queue.enqueue(table, "t")
    with pytest.raises(psycopg.Error):
        examine(claim=claim)
    examine(claim="DELETE FROM racekit_jobs")
    assert len(table.column("TABLE racekit_jobs")) == 1


@pytest.mark.parametrize(
    ("options", "status", "answers"),
    [
        ("--rate 10", 0, ["table", "either"]),
        ("--rate 10 --keep 30d", 1, ["table", "either"]),
        ("--rate 200000", 1, ["table", "broker"]),
    ],
)
def test_a_projection_asks_about_atomicity_first(options, status, answers):
    jobs = ["--atomic", "receipt", "--independent", "warm_cache", "--json"]
    command = [sys.executable, "-m", "racekit", "doctor", *options.split(), *jobs]
    done = subprocess.run(command, capture_output=True, text=True)
    assert [p["answer"] for p in json.loads(done.stdout)["placements"]] == answers
    assert done.returncode == status
