import json
import subprocess
import sys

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
        assert (
            vacuum.project(1, found.busiest.rows, found.busiest.autovacuum).trigger == 50 + 10_000
        )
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


@pytest.mark.parametrize(
    ("column", "value", "retention", "index"),
    [
        ("done bool", "true", "problem", "problem"),
        (""""Status" text DEFAULT 'NEW'""", "'DONE'", "problem", "problem"),
        ('"finishedAt" date', "now()", "problem", "problem"),
        ("status text DEFAULT 'new'", "'new'", "ok", "problem"),
        ("status text DEFAULT 'new'", "'shipped'", "unknown", "problem"),
        ("status int", "2", "unknown", "unknown"),
        ("stage text", "'over'", "unknown", "unknown"),
    ],
)
def test_kept_rows_are_never_passed_as_healthy(table, examine, column, value, retention, index):
    table.execute(f"CREATE TABLE t (id int PRIMARY KEY, {column})")
    table.execute(f"INSERT INTO t SELECT generate_series(0, 10000), {value}")
    assert [c.status for c in diagnosis.table_checks(examine("t"))][:2] == [retention, index]


@pytest.mark.parametrize(
    ("index", "served"),
    [
        ("(priority DESC, run_at) WHERE status = 'new'", True),
        ("(id) WHERE status IN ('new', 'retry')", True),
        ("(status, id) INCLUDE (priority)", True),
        ("(run_at) WHERE status = 'done'", False),
        ("(status)", False),
    ],
)
def test_the_order_of_the_claim_is_read_from_the_indexes(table, examine, index, served):
    columns = "id int PRIMARY KEY, status text DEFAULT 'new', priority int, run_at date"
    table.execute(f"CREATE TABLE t ({columns}); CREATE INDEX ON t {index}")
    assert examine("t").claim.is_served is served


def test_a_given_claim_is_judged_by_how_it_reads_this_table(table, examine):
    table.execute("CREATE TABLE t (id int PRIMARY KEY, status int)")
    claim = """
        WITH taken AS (
            UPDATE t SET status = 1 WHERE status = 0 AND id = (
                SELECT id FROM t WHERE status = 0 ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED
            ) RETURNING id
        ) SELECT * FROM taken ORDER BY id
    """
    assert examine("t", claim=claim).claim.is_served is False
    table.execute("CREATE INDEX ON t (id) WHERE status = 0")
    assert examine("t", claim=claim).claim.is_served is True
    with pytest.raises(RacekitError, match="does not read this table"):
        examine("t", claim="SELECT 1")


def test_a_partition_has_its_own_settings_and_the_index_remedy_runs(table, examine):
    table.execute("""
        CREATE TABLE t (id int, status text DEFAULT 'new') PARTITION BY RANGE (id);
        CREATE TABLE recent PARTITION OF t DEFAULT WITH (autovacuum_vacuum_threshold = 7);
        CREATE TABLE early PARTITION OF t FOR VALUES FROM (0) TO (10);
        INSERT INTO t VALUES (10); ANALYZE t
    """)
    found = examine("t")
    assert (found.busiest.name, found.busiest.autovacuum.threshold) == ("recent", 7)
    table.execute(problems(found)["index"])
    assert problems(examine("t")) == {}


def test_a_heap_of_dead_tuples_is_a_problem_however_quiet_the_table():
    settings = vacuum.Autovacuum()
    checks = diagnosis.vacuum_checks(vacuum.project(1, 0, settings), settings, "t", 500_000)
    assert [check.status for check in checks] == ["ok", "problem"]


def test_a_slow_table_with_autovacuum_off_is_not_sent_to_a_broker():
    load = vacuum.project(1, 0, vacuum.Autovacuum(enabled=False))
    assert diagnosis.place({"mail": False}, load)[0].answer == "either"


@pytest.mark.parametrize("options", ["--rate 1 --keep 3M", "--keep 1d", "--rate 1 --dsn x"])
def test_an_option_is_not_misread_or_ignored(options):
    command = [sys.executable, "-m", "racekit", "doctor", *options.split()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert options.split()[-2] in done.stderr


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
    with pytest.raises(RacekitError, match="cannot explain"):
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


def test_graphiles_job_types_have_their_names(scratch):
    with scratch.connect(autocommit=True) as db:
        db.execute("""
            CREATE TABLE _private_tasks AS SELECT 1 AS id, 'send_receipt' AS identifier;
            CREATE TABLE _private_jobs AS SELECT 1 AS id, 1 AS task_id, now() AS run_at
        """)
        assert measure(db, "_private_jobs", seconds=0).job_types == ["send_receipt"]
