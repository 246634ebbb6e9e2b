import pytest

from racekit.findings import ExitStatus, Kind
from racekit.lab.isolation import Isolation
from racekit.lab.scenario import ScriptError
from racekit.lab.setup.catalog import Fence
from racekit.lab.strategies import STRATEGIES

DIRECT = STRATEGIES["direct"]


def request_that(*lines):
    return "@scenario.request\ndef request(db, enqueue):\n    " + "\n    ".join(lines)


def job_that(depends_on, *lines):
    head = f'@scenario.job(depends_on={depends_on}, effects=[Sent("mail")])\ndef work(job, key):'
    return "\n    ".join([head, *lines, 'job.send("mail")'])


@pytest.mark.parametrize(
    "sql",
    [
        "INSERT INTO lines VALUES (3)",
        "SELECT 1 / count(*) FROM orders WHERE id = 3",
        "SELECT status_of(3)",
    ],
)
def test_a_statement_that_fails_on_the_old_state_is_early(shop, sql):
    experiment = shop(
        request_that("db.execute(\"INSERT INTO orders VALUES (3, 'paid')\")", "enqueue(work, 3)"),
        job_that('Change("orders")', f"job.write.execute({sql!r})"),
        setup="""
            CREATE TABLE lines (id int REFERENCES orders);
            CREATE FUNCTION status_of(key int, OUT state text) LANGUAGE plpgsql
            AS $$ BEGIN SELECT status INTO STRICT state FROM orders WHERE id = key; END $$
        """,
    )
    assert experiment.explore(DIRECT).anomalies == [Kind.EARLY]
    for fix in ("inline", "after-commit"):
        assert experiment.explore(STRATEGIES[fix]).status is ExitStatus.NOTHING_FOUND


def test_the_wait_for_a_safe_snapshot_is_a_lock_wait(shop):
    job = job_that(
        'Change("orders", "status", to="paid")',
        'job.read.execute("SET TRANSACTION READ ONLY, DEFERRABLE")',
        "job.read.execute(STATUS)",
    )
    outcome = shop(job=job, isolation=Isolation.SERIALIZABLE).explore(DIRECT)
    # The snapshot is the one from before the wait.
    assert (outcome.problem, outcome.anomalies) == (None, [Kind.EARLY])


def test_an_error_that_the_job_always_meets_is_not_early(shop):
    job = job_that(
        'Change("orders", "status", to="paid")',
        "import contextlib",
        "with contextlib.suppress(Exception), job.write.transaction():",
        '    job.write.execute("INSERT INTO lines VALUES (99)")',
    )
    experiment = shop(job=job, setup="CREATE TABLE lines (id int REFERENCES orders)")
    assert experiment.explore(DIRECT).anomalies == []


@pytest.mark.parametrize("strategy", ["direct", "row-lock", "retry"])
def test_keys_in_another_spelling_and_names_with_a_percent_sign(shop, strategy):
    key = "A" * 32
    experiment = shop(
        request_that(
            f"""db.execute('''INSERT INTO "5%" VALUES ('{key}')''')""", f"enqueue(work, {key!r})"
        ),
        job_that('Change("5%")', """job.read.execute('TABLE "5%"').fetchone()[0]"""),
        setup='CREATE TABLE "5%" (id uuid)',
    )
    outcome = experiment.explore(STRATEGIES[strategy])
    assert outcome.anomalies == [Kind.EARLY]
    story = experiment.replay(outcome.witnesses[0].token)
    assert story.moments[-1].committed == "present"


def test_a_request_that_always_fails_is_not_clean(shop):
    request = request_that(
        "from psycopg.rows import dict_row",
        "db.row_factory = dict_row",
        "db.execute(PAY)",
        "enqueue(work, 1)",
    )
    outcome = shop(request).explore(STRATEGIES["inline"])
    assert outcome.status is ExitStatus.INCONCLUSIVE
    assert "KeyError" in str(outcome.problem)


def test_a_change_that_holds_from_the_start_is_refused(shop):
    with pytest.raises(ScriptError, match="so from the start"):
        shop(job=job_that('Change("orders")')).explore(DIRECT)


def test_a_databases_own_time_limits_do_not_end_a_paused_actor(shop):
    experiment = shop()
    limits = "statement_timeout", "lock_timeout", "idle_in_transaction_session_timeout"
    for limit in limits:
        alter = f"ALTER DATABASE {experiment.env.scratch.name} SET {limit} = '1min'"
        experiment.env.observer.execute(alter)
    session = experiment.env.borrow("worker")
    assert {session.connection.execute(f"SHOW {limit}").fetchone() for limit in limits} == {("0",)}
    session.connection.rollback()
    experiment.env.give_back(session)


def test_a_pipeline_is_refused(shop):
    with pytest.raises(ScriptError, match=r"shop.py:\d+: the lab cannot steer a pipeline"):
        shop(request_that("with db.pipeline():", "    db.execute(PAY)")).explore(DIRECT)


def test_keyword_arguments_to_enqueue_are_explained(shop):
    with pytest.raises(ScriptError, match="by position"):
        shop(request_that("db.execute(PAY)", "enqueue(work, key=1)")).explore(DIRECT)


def test_the_main_thread_gets_no_notice_in_which_ctrl_c_would_be_dropped(shop):
    experiment, notices = shop(), []
    experiment.env.observer.add_notice_handler(notices.append)
    experiment.explore(DIRECT)
    assert notices == []


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM public.orders",
        'DELETE FROM "public" /* mine */ . orders',
        "DO $$ BEGIN DELETE FROM PUBLIC.orders; END $$",
        "DO $$ BEGIN EXECUTE format('TRUNCATE %I.orders', 'public'); END $$",
        "SELECT setval('public.orders_id_seq', 1)",
        "SELECT set_config('search_path', 'public', false)",
        "SET SCHEMA 'public'",
        "SET LOCAL SCHEMA 'public'",
        "DROP SCHEMA public CASCADE",
        "DROP OWNED BY CURRENT_USER",
    ],
)
def test_the_fence_stops_ways_out_of_a_scratch_schema(sql):
    with pytest.raises(ScriptError, match="outside it"):
        Fence(["public"]).check(sql)


def test_the_fence_lets_ordinary_sql_through():
    Fence(["public"]).check(
        "UPDATE republic SET public = true, mail = 'a@public.example' WHERE republic.id = 1;"
        "CREATE TRIGGER t AFTER INSERT ON orders EXECUTE  FUNCTION f()"
    )
