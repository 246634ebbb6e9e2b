import json
import math
import re
import subprocess
import sys
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from uuid import uuid4

import pytest
from psycopg.conninfo import conninfo_to_dict
from psycopg.sql import quote
from typer.testing import CliRunner

from racekit import RacekitError, queue
from racekit.cli.commands import app
from racekit.doctor import checks, diagnosis, vacuum
from racekit.doctor.measure import measure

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


def table_checks(found):
    """The rest depend on the server's autovacuum, which a throwaway one has off."""
    wanted = ("retention", "index", "transactions")
    return [check for check in diagnosis.of_table(found, {}).checks if check.name in wanted]


def problems(found):
    return {check.name: check.remedy for check in table_checks(found) if check.status != "ok"}


def doctor(options):
    return CliRunner().invoke(app, ["doctor", *options.split()])


def test_a_home_made_table_and_the_remedy_for_its_index(scratch, examine):
    with scratch.connect(autocommit=True) as db:
        db.execute(HOME_MADE)
        found = examine()
        assert (found.census.finished, found.census.job_types) == (20_000, ["mail"])
        assert found.busiest.autovacuum.trigger(found.busiest.rows) == 50 + 10_000
        assert problems(found).keys() == {"retention", "index"}
        db.execute(problems(found)["index"])
    assert problems(examine()).keys() == {"retention"}


def test_racekits_and_procrastinates_own_tables_are_healthy(table, examine):
    from procrastinate.schema import SchemaManager

    queue.enqueue(table, "send_receipt")
    assert (problems(examine()), examine().census.job_types) == ({}, ["send_receipt"])
    table.execute(SchemaManager.get_schema().encode())
    assert problems(examine("procrastinate_jobs")) == {}
    with pytest.raises(RacekitError, match="procrastinate_jobs, racekit_jobs"):
        examine()


def install_pgqueuer(db, scratch):
    from pgqueuer.adapters.persistence.qb import QueryBuilderEnvironment

    db.execute(QueryBuilderEnvironment().build_install_query().encode())


def install_django_tasks(db, scratch):
    params = conninfo_to_dict(scratch.conninfo)
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": params["dbname"]}
    database["OPTIONS"] = params
    program = Path(__file__).parent / "projects" / "install_django_tasks.py"
    subprocess.run([sys.executable, program, json.dumps(database)], check=True)


def install(sql):
    return lambda db, scratch: db.execute(sql)


# For libraries in other languages: the columns that matter, and an index like their own.
BY_STATE = """
    CREATE TABLE jobs (id int, state text, queue text, priority int, scheduled_at timestamptz, {});
    CREATE INDEX ON jobs (state, queue, priority, scheduled_at, id)
"""
LIBRARIES = {
    "PgQueuer": install_pgqueuer,
    "django-tasks-db": install_django_tasks,
    "River": install(BY_STATE.format("kind text, finalized_at timestamptz")),
    "Oban": install(BY_STATE.format("worker text, discarded_at timestamp")),
    "Graphile Worker": install("""
        CREATE TABLE jobs (task_id int, priority int, run_at timestamptz, is_available bool,
                           locked_at timestamptz, attempts int, max_attempts int);
        CREATE INDEX ON jobs (priority, run_at) WHERE is_available = true
    """),
    "GoodJob": install("""
        CREATE TABLE good_jobs (priority int, created_at timestamp, scheduled_at timestamp,
            finished_at timestamp, serialized_params jsonb, retried_good_job_id uuid);
        CREATE INDEX ON good_jobs (priority, created_at) WHERE finished_at IS NULL
    """),
    "Solid Queue": install("""
        CREATE TABLE solid_queue_jobs (class_name text, arguments text, active_job_id text,
                                       concurrency_key text, finished_at timestamp);
        CREATE TABLE solid_queue_recurring_tasks ();
        CREATE TABLE solid_queue_ready_executions (job_id int, priority int);
        CREATE INDEX ON solid_queue_ready_executions (priority, job_id)
    """),
}


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_library_is_judged_by_its_own_claim(scratch, examine, library):
    by_priority = """
        SELECT indexname FROM pg_indexes
        WHERE schemaname = current_schema() AND indexdef ~ 'priority'
    """
    with scratch.connect(autocommit=True) as db:
        LIBRARIES[library](db, scratch)
        found = examine()
        assert (found.claim.whose, problems(found)) == (f"{library}'s", {})
        db.execute(f"DROP INDEX {', '.join(name for (name,) in db.execute(by_priority))}")
        db.execute(problems(examine())["index"])
    assert problems(examine()) == {}


def test_pgqueuers_whole_claim_is_served(scratch, examine):
    from pgqueuer.adapters.persistence.qb import QueryQueueBuilder

    query = QueryQueueBuilder().build_dequeue_query(
        batch_size=10,
        entrypoints=["a", "b"],
        concurrency_limits=[0, 0],
        queue_manager_id=uuid4(),
        global_concurrency_limit=None,
        heartbeat_timeout=timedelta(seconds=30),
    )
    claim = re.sub(r"\$(\d)", lambda number: quote(query.args[int(number[1]) - 1]), query.sql)
    with scratch.connect(autocommit=True) as db:
        install_pgqueuer(db, scratch)
    assert examine(claim=claim).claim.is_served


@pytest.mark.parametrize(
    ("kept", "deleted", "status"),
    [(500, 0, "unknown"), (500, 3, "unknown"), (500, 9000, "ok"), (20_000, 90_000, "ok")],
)
def test_kept_rows_pass_only_if_rows_are_also_deleted(table, examine, kept, deleted, status):
    table.execute(f"CREATE TABLE t AS SELECT 'done' AS status FROM generate_series(1, {kept})")
    found = replace(examine("t"), deleted_rows=deleted)
    assert table_checks(found)[0].status == status


@pytest.mark.parametrize(("index", "served"), [("priority", False), ("priority, run_at", True)])
def test_an_index_that_leaves_a_whole_priority_to_sort_does_not_serve(
    table, examine, index, served
):
    table.execute("CREATE TABLE t (id int, priority int, run_at timestamptz)")
    table.execute(f"CREATE INDEX ON t ({index})")
    claim = "SELECT * FROM t ORDER BY priority, run_at, id LIMIT 1"
    assert examine("t", claim=claim).claim.is_served is served


def test_it_leaves_no_setting_on_a_session_that_a_pooler_may_pass_on(table):
    settings = table.execute("SHOW ALL").fetchall()
    measure(table, None, seconds=0, wait=lambda seconds: queue.enqueue(table, "t"))
    assert set(settings) <= set(table.execute("SHOW ALL"))


def test_inserts_start_autovacuum_unless_the_table_switches_that_off(table, examine):
    table.execute("""
        CREATE TABLE t (id int) WITH (
            autovacuum_vacuum_insert_threshold = 2000, autovacuum_vacuum_insert_scale_factor = 0
        )
    """)
    assert vacuum.project(10, 30, 10**7, examine("t").busiest.autovacuum).trigger == 6000
    table.execute("ALTER TABLE t SET (autovacuum_vacuum_insert_threshold = -1)")
    settings = examine("t").busiest.autovacuum
    assert settings.insert_threshold == math.inf
    assert vacuum.project(10, 30, 10**7, settings).trigger == settings.trigger(10**7)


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
    assert [c.status for c in table_checks(examine("t"))][:2] == [retention, index]


@pytest.mark.parametrize(
    ("index", "served"),
    [
        ("(priority DESC, run_at) WHERE status = 'new'", True),
        ("(priority, id) WHERE status IN ('new', 'retry')", True),
        ("(status, priority, id) INCLUDE (run_at)", True),
        ("(status, id) INCLUDE (priority)", None),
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
    (check,) = checks.vacuum(vacuum.project(1, 1, 0, settings), settings, "t", 500_000)
    assert check.status == "problem"


def test_a_slow_table_with_autovacuum_off_is_not_sent_to_a_broker():
    load = vacuum.project(1, 1, 0, vacuum.Autovacuum(enabled=False))
    assert diagnosis.place({"mail": False}, load)[0].answer == "either"


@pytest.mark.parametrize(
    "options",
    [
        "--rate 1 --keep 3M",
        "--keep 1d",
        "--rate 1 --dsn x",
        "--rate 1 --watch 5s",
        "--dsn x --watch 10",
        "--dsn x --watch 2h",
    ],
)
def test_an_option_is_not_misread_or_ignored(options):
    error = doctor(options).exception
    assert isinstance(error, RacekitError)
    assert options.split()[-2] in str(error)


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
    assert (found.dead_per_second > 0, found.deleted_rows) == (True, 50)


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
    done = doctor(f"{options} --atomic receipt --independent warm_cache --json")
    assert [p["answer"] for p in json.loads(done.stdout)["placements"]] == answers
    assert done.exit_code == status


def test_the_report_states_its_limit_and_pads_no_line():
    shown = doctor("--rate 10").stdout
    assert "limit is 100,000" in " ".join(shown.split())
    assert " \n" not in shown


def test_graphiles_job_types_have_their_names(scratch):
    with scratch.connect(autocommit=True) as db:
        db.execute("""
            CREATE TABLE _private_tasks AS SELECT 1 AS id, 'send_receipt' AS identifier;
            CREATE TABLE _private_jobs AS SELECT 1 AS id, 1 AS task_id, now() AS run_at
        """)
        assert measure(db, "_private_jobs", seconds=0).census.job_types == ["send_receipt"]
