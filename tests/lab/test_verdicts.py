import pytest

from racekit.lab.faults import FAULTS
from racekit.lab.isolation import Isolation
from racekit.lab.scripts import bundled
from racekit.lab.strategies import STRATEGIES

ROLLBACKS = ["none", "rollback", "savepoint-rollback"]


def explore(experiment, strategy="direct", fault="none"):
    outcome = experiment.explore(STRATEGIES[strategy], FAULTS[fault])
    assert outcome.exhausted, outcome.problem
    assert outcome.schedules
    return outcome


def verdicts(outcome):
    return [(w.finding.kind, w.finding.effect_lost) for w in outcome.witnesses]


@pytest.mark.parametrize("strategy", ["direct", "nested", "row-lock", "delay"])
def test_what_does_not_fix_checkout(experiment, strategy):
    outcome = explore(experiment("checkout"), strategy)
    assert verdicts(outcome) == [("early", True), ("latent", False)]


def test_a_retry_can_rescue_the_effect_or_run_out(experiment):
    outcome = explore(experiment("checkout"), "retry")
    assert verdicts(outcome) == [("early", True), ("early", False), ("latent", False)]


@pytest.mark.parametrize("fault", ["rollback", "savepoint-rollback"])
def test_inline_looks_clean_until_a_rollback(experiment, fault):
    checkout = experiment("checkout")
    assert verdicts(explore(checkout, "inline")) == []
    assert verdicts(explore(checkout, "inline", fault)) == [("phantom", False)]


OVERLAPS = {"double-click": "duplicate", "overlapping-sweep": "duplicate", "fan-in": "violation"}


@pytest.mark.parametrize(("name", "kind"), OVERLAPS.items())
def test_what_enqueueing_after_the_commit_does_not_fix(experiment, name, kind):
    for strategy in "direct", "after-commit":
        assert explore(experiment(name), strategy).anomalies == [kind]


@pytest.mark.parametrize("name", [name for name in bundled() if name not in OVERLAPS])
def test_every_scenario_under_the_bug_and_the_fix(experiment, name):
    scenario = experiment(name)
    assert explore(scenario).anomalies == ([] if name == "locking-worker" else ["early"])
    for fault in ROLLBACKS:
        assert verdicts(explore(scenario, "after-commit", fault)) == []
        if fault != "none":
            assert explore(scenario, "direct", fault).anomalies == ["phantom"]


def test_in_a_chain_only_the_second_job_is_early(experiment):
    worst = explore(experiment("job-chain")).witnesses[0].finding
    assert (worst.job, worst.job_id) == ("announce_parcel", "1.1")


def test_a_row_that_a_redelivery_inserts_again_is_a_duplicate_and_not_a_bad_key(experiment):
    outcome = explore(experiment("job-chain"), "after-commit", "worker-crash")
    assert outcome.anomalies == ["duplicate"]


def test_a_snapshot_turns_the_lock_wait_into_a_failure(experiment):
    outcome = explore(experiment("locking-worker", isolation=Isolation.REPEATABLE_READ))
    assert outcome.anomalies == ["early"]
    assert "SerializationFailure" in outcome.witnesses[0].finding.evidence.raised


def test_a_snapshot_taken_by_an_unrelated_read_makes_a_later_read_early(shop):
    job = """
        @paid_job
        def work(job, key):
            job.read.execute("SELECT units FROM stock")
            if job.read.execute(STATUS).fetchone()[0] == "paid":
                job.send("mail")
    """
    outcome = explore(shop(job=job, isolation=Isolation.REPEATABLE_READ))
    assert (outcome.tally["early"], outcome.tally["latent"]) == (2, 1)


@pytest.mark.parametrize(
    "harmless",
    ["SELECT email FROM orders WHERE id = 1", "SELECT status FROM orders WHERE id = 2"],
)
def test_reading_another_row_or_column_is_not_early(shop, harmless):
    job = f"""
        @paid_job
        def work(job, key):
            job.read.execute({harmless!r})
            if job.read.execute(STATUS + " FOR UPDATE").fetchone()[0] == "paid":
                job.send("mail")
    """
    assert verdicts(explore(shop(job=job))) == [("latent", False)]


@pytest.mark.parametrize(
    ("setup", "query"),
    [
        ("CREATE VIEW paid AS SELECT id FROM orders WHERE status = 'paid'", "TABLE paid"),
        (
            "CREATE FUNCTION paid() RETURNS SETOF int LANGUAGE sql "
            "AS $$ SELECT id FROM orders WHERE status = 'paid' $$",
            "SELECT paid()",
        ),
        ("", "UPDATE stock SET units = 9 FROM orders WHERE status = 'paid' RETURNING units"),
    ],
)
def test_the_old_state_is_noticed_however_it_is_read(shop, setup, query):
    job = f"""
        @paid_job
        def work(job, key):
            if job.read.execute({query!r}).fetchone():
                job.send("mail")
    """
    assert verdicts(explore(shop(job=job, setup=setup)))[0] == ("early", True)


@pytest.mark.parametrize(
    "read",
    [
        "list(job.read.cursor().stream(STATUS))[0]",
        "job.read.cursor('named').execute(STATUS).fetchall()[0]",
    ],
)
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_streams_and_server_cursors_are_steered(shop, read):
    job = f"""
        @paid_job
        def work(job, key):
            if {read} == ("paid",):
                job.send("mail")
    """
    assert explore(shop(job=job)).anomalies == ["early"]


@pytest.mark.parametrize("fault", ROLLBACKS)
def test_bulk_writes_and_random_keys(shop, fault):
    request = """
        import uuid

        @scenario.request
        def request(db, enqueue):
            first, second = uuid.uuid4(), uuid.uuid4()
            db.cursor().executemany("INSERT INTO users VALUES (%s)", [[first]])
            with db.cursor().copy("COPY users FROM STDIN") as copy:
                copy.write_row([second])
            enqueue(greet, first)
            enqueue(greet, second)
            db.commit()
    """
    job = """
        @scenario.job(depends_on=Change("users"), effects=[Sent("mail")])
        def greet(job, key):
            if job.read.execute("SELECT FROM users WHERE id = %s", [key]).rowcount:
                job.send("mail")
    """
    users = shop(request, job, "CREATE TABLE users (id uuid)")
    outcome = explore(users, fault=fault)
    assert outcome.anomalies == (["early"] if fault == "none" else ["phantom"])
    story = users.replay(outcome.witnesses[0].token)
    assert story.subject.kind == outcome.anomalies[0]


def test_enqueue_before_the_write_is_early_even_after_commit(shop):
    request = """
        @scenario.request
        def request(db, enqueue):
            enqueue(work, 1)
            db.execute(PAY)
    """
    assert explore(shop(request), "after-commit").anomalies == ["early"]


def test_a_correct_script_is_clean_and_a_rollback_cannot_apply(shop):
    request = """
        @scenario.request
        def request(db, enqueue):
            db.execute(PAY)
            db.commit()
            enqueue(work, 1)
    """
    correct = shop(request)
    assert verdicts(explore(correct)) == []
    outcome = correct.explore(STRATEGIES["direct"], FAULTS["rollback"])
    assert (outcome.applies, outcome.status) == (False, 3)


def test_a_rollback_strikes_at_each_later_statement(shop):
    request = """
        @scenario.request
        def request(db, enqueue):
            try:
                with db.transaction():
                    db.execute(PAY)
                    enqueue(work, 1)
                    db.execute("UPDATE stock SET units = 9")
            except Exception:
                db.execute(PAY)
    """
    points = set()
    outcome = shop(request).explore(
        STRATEGIES["direct"],
        FAULTS["rollback"],
        progress=lambda t: points.update(t.injector.struck.values()),
    )
    assert (points, outcome.anomalies) == ({"request_1", "request_2"}, ["phantom"])


def test_an_effect_lost_through_an_undeclared_row_is_not_called_clean(shop):
    request = """
        @scenario.request
        def request(db, enqueue):
            db.execute(PAY)
            db.execute("UPDATE stock SET units = 9")
            enqueue(work, 1)
    """
    job = """
        @paid_job
        def work(job, key):
            if job.read.execute("SELECT units FROM stock").fetchone() == (9,):
                job.send("mail")
    """
    outcome = explore(shop(request, job))
    assert (outcome.anomalies, outcome.status) == ([], 3)


def test_each_schedule_starts_from_the_same_rows(shop):
    setup = """
        CREATE TABLE a (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, b int,
                        twice int GENERATED ALWAYS AS (id * 2) STORED);
        CREATE TABLE b (id int PRIMARY KEY, a int REFERENCES a DEFERRABLE INITIALLY DEFERRED);
        INSERT INTO a (b) VALUES (1); INSERT INTO b VALUES (1, 1); SET CONSTRAINTS ALL IMMEDIATE;
        ALTER TABLE a ADD FOREIGN KEY (b) REFERENCES b;
        CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS
            $$ BEGIN UPDATE stock SET units = units - 1; RETURN NULL; END $$;
        CREATE TRIGGER audit AFTER INSERT ON a FOR EACH ROW EXECUTE FUNCTION audit();
    """
    request = """
        @scenario.request
        def request(db, enqueue):
            assert db.execute("INSERT INTO a (b) VALUES (1) RETURNING twice").fetchone() == (4,)
            assert db.execute("SELECT units FROM stock").fetchone() == (9,)
            db.execute(PAY)
            enqueue(work, 1)
    """
    for extra in "", "    db.execute('CREATE TABLE made_here ()')":
        failures = []
        shop(request.rstrip() + "\n        " + extra, setup=setup).explore(
            STRATEGIES["direct"], progress=lambda t, seen=failures: seen.append(t.request_error)
        )
        assert len(failures) >= 2
        assert not any(failures)
