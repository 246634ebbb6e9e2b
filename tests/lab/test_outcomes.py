"""A run is judged by its final rows and by what was sent."""

import textwrap

import pytest

from racekit.lab.faults import FAULTS, NONE
from racekit.lab.plan import Pauses
from racekit.lab.sampling import sample
from racekit.lab.scenario import ScriptError
from racekit.lab.script_trial.endings import SENT, Fact, Noise
from racekit.lab.strategies import STRATEGIES
from racekit.reports import explanations

FIXED = STRATEGIES["after-commit"]


def function(decorator, head, lines):
    return "\n    ".join([f"{decorator}\ndef {head}:", *lines]) + "\n"


def request_that(*lines, times=1, name="request"):
    return function(f"@scenario.request(times={times})", f"{name}(db, enqueue)", lines)


def job_that(*lines, decorator="@paid_job"):
    return function(decorator, "work(job, key, *more)", lines)


def check_that(*lines):
    return function("@scenario.check", "check(db, sent)", lines)


def verdict(experiment, strategy="after-commit", fault="none"):
    outcome = experiment.explore(STRATEGIES[strategy], FAULTS[fault])
    assert outcome.problem is None
    return outcome.anomalies, outcome.status


CLEAN, UNEXPLAINED = ([], 0), ([], 3)
TWICE = request_that("db.execute(PAY)", "enqueue(work, 1)", "enqueue(work, 1)")
GUARDED = [
    'if db.execute(STATUS).fetchone() == ("pending",):',
    " db.execute(PAY); enqueue(work, 1)",
]
TWO_JOBS = request_that(
    "db.execute(\"UPDATE orders SET status = 'paid'\")", "enqueue(work, 1)", "enqueue(work, 2)"
)
TAKE_ONE = [
    '(units,) = job.write.execute("SELECT units FROM stock").fetchone()',
    'job.write.execute("UPDATE stock SET units = %s", [units - 1])',
    'job.send("mail")',
]
CLAIM = 'job.write.execute("UPDATE stock SET units = 0 WHERE units > 0").rowcount'
ONE_MAIL = check_that("assert len(sent) == 1")
BARE = "@scenario.job"


def test_a_job_that_drops_its_own_repeat_is_clean(shop):
    assert verdict(shop(TWICE, job_that(f"if {CLAIM}: job.send('mail')"))) == CLEAN


def test_two_enqueues_that_both_mail_are_a_duplicate_with_or_without_steering(shop):
    experiment = shop(TWICE)
    assert verdict(experiment) == (["duplicate"], 1)
    assert experiment.run_free(FIXED, NONE, 3, Pauses({})).tally["duplicate"] == 3


def test_calls_with_other_arguments_are_other_work(shop):
    request = request_that("db.execute(PAY)", "enqueue(work, 1, 'a')", "enqueue(work, 1, 'b')")
    assert verdict(shop(request, job_that("job.send('mail')"))) == CLEAN


@pytest.mark.parametrize(("lock", "found"), [("", ["duplicate"]), (" FOR UPDATE", [])])
def test_a_double_click_in_every_order_and_in_a_sample(shop, lock, found):
    lines = [line.replace("STATUS", f"STATUS + {lock!r}") for line in GUARDED]
    assert verdict(shop(request_that(*lines, times=2))) == (found, len(found))
    assert sample(shop(request_that(*lines)), FIXED, [], seed=0, runs=40).anomalies == found


def test_a_sample_does_not_blame_the_script_for_the_requests_that_it_adds(shop):
    outcome = sample(shop(extra=ONE_MAIL), FIXED, [], seed=0, runs=15)
    assert (outcome.anomalies, outcome.witnesses) == ([], [])


def test_a_sample_shrinks_a_violation(shop):
    request = request_that(*GUARDED)
    job = job_that("job.send('mail')", decorator=BARE)
    outcome = sample(shop(request, job, extra=ONE_MAIL), FIXED, [], seed=0, runs=40)
    assert outcome.anomalies == ["violation"]
    assert (outcome.tally["violation"], outcome.witnesses[0].token.requests) == (1, 2)


def test_a_job_that_some_orders_never_enqueue_is_not_clean(shop):
    job = job_that(
        "job.write.execute('UPDATE orders SET email = NULL WHERE id = %s', [key])",
        "job.send('mail')",
        "if job.write.execute('SELECT count(email) FROM orders').fetchone() == (0,):",
        "    job.enqueue(finish)",
    )
    finish = function(BARE, "finish(job)", ["job.send('report', orders=2)"])
    outcome = shop(TWO_JOBS, job, extra=finish).explore(FIXED)
    assert (outcome.anomalies, outcome.status) == UNEXPLAINED
    assert "lacks the report message (orders=2)" in explanations.unexplained(
        outcome.witnesses[0].finding
    )


def test_an_enqueue_that_is_made_again_is_not_lost(shop):
    request = request_that(
        "db.execute(PAY); db.commit()",
        "try: enqueue(work, 1)",
        "except ConnectionError: enqueue(work, 1)",
    )
    job = job_that(f"if {CLAIM}: job.send('mail')")
    assert verdict(shop(request, job), fault="broker-down") == CLEAN


def test_an_earlier_run_does_not_make_up_for_a_lost_job(shop):
    request = request_that(
        "db.execute(PAY); enqueue(work, 1); db.commit()",
        "db.execute('UPDATE stock SET units = 9'); enqueue(work, 1)",
    )
    declared = '@scenario.job(depends_on=Change("orders", "status", to="paid"))'
    job = job_that("job.send('index')", decorator=declared)
    seen = set()
    shop(request, job).explore(
        FIXED,
        FAULTS["broker-down"],
        progress=lambda trial: seen.add(tuple(record.kind for record in trial.judge.records)),
    )
    assert (None, "lost") in seen


@pytest.mark.parametrize(
    ("columns", "found"),
    [("email, now(), random()", []), ("status, now()", ["early"]), ("touched", ["early"])],
)
def test_the_clock_in_a_query_is_not_the_old_state(shop, columns, found):
    request = request_that(
        "db.execute(\"UPDATE orders SET status = 'paid', touched = now()\")", "enqueue(work, 1)"
    )
    job = job_that(
        f"job.send('mail', row=job.read.execute('SELECT {columns} FROM orders').fetchone())"
    )
    setup = "ALTER TABLE orders ADD touched timestamptz DEFAULT now()"
    assert verdict(shop(request, job, setup), "direct") == (found, len(found))


@pytest.mark.parametrize(("last", "expected"), [([], CLEAN), (TAKE_ONE[:2], UNEXPLAINED)])
def test_times_random_ids_and_sequence_numbers_are_no_harm_and_hide_none(shop, last, expected):
    setup = """
        CREATE TABLE bills (id serial PRIMARY KEY, of int, token uuid DEFAULT gen_random_uuid(),
                            at timestamptz DEFAULT now());
        CREATE TABLE lines (id serial, bill int REFERENCES bills);
    """
    job = job_that(
        "insert = 'INSERT INTO bills (of) VALUES (%s) RETURNING id, token'",
        "bill, token = job.write.execute(insert, [key]).fetchone()",
        "job.write.execute('INSERT INTO lines (bill) VALUES (%s)', [bill])",
        "job.send('mail', subject=f'Bill {bill}', link={'token': token, 'order': key})",
        *last,
    )
    assert verdict(shop(TWO_JOBS, job, setup)) == expected


def test_the_gap_that_a_crash_leaves_in_a_sequence_is_no_harm(shop):
    declared = '@scenario.job(depends_on=Change("orders", "status", to="paid"))'
    job = job_that("job.write.execute('INSERT INTO bills DEFAULT VALUES')", decorator=declared)
    experiment = shop(job=job, setup="CREATE TABLE bills (id serial)")
    assert verdict(experiment, "pg-queue", "worker-crash") == CLEAN
    assert verdict(experiment, "after-commit", "worker-crash") == (["duplicate"], 1)


def test_an_ending_that_any_serial_order_has_is_clean(shop):
    job = job_that("job.write.execute('UPDATE stock SET units = %s', [key])", "job.send('mail')")
    assert verdict(shop(TWO_JOBS, job)) == CLEAN


def test_a_clock_that_ticks_between_two_runs_is_noise_in_every_run():
    def mails(*seconds):
        return tuple(Fact(SENT, "mail", (("at", f"179000000{n}"),)) for n in seconds)

    noise = Noise(lambda: ())
    noise.learn(mails(0, 1), mails(1, 1))
    assert noise.without(mails(0, 1)) == noise.without(mails(1, 1)) == noise.without(mails(2, 3))
    assert noise.without(mails(0, 1)) != noise.without(mails(0))


def units_are(units):
    return check_that(f"assert db.execute('SELECT units FROM stock').fetchone() == ({units},)")


def test_a_failed_check_that_nothing_explains_is_a_violation(shop):
    experiment = shop(TWO_JOBS, job_that(*TAKE_ONE, decorator=BARE), extra=units_are(8))
    outcome = experiment.explore(FIXED)
    assert (outcome.anomalies, outcome.status) == (["violation"], 1)
    story = experiment.replay(outcome.witnesses[0].token)
    assert [moment.lane for moment in story.moments if moment.culprit] == ["check"]
    assert "SELECT units FROM stock" in explanations.what_happened(story.subject)


@pytest.mark.parametrize(
    ("strategy", "fault", "found"),
    [
        ("direct", "none", ["early"]),
        ("direct", "rollback", ["phantom"]),
        ("after-commit", "none", []),
        ("after-commit", "rollback", []),
        ("after-commit", "savepoint-rollback", []),
        ("after-commit", "crash-after-commit", ["lost"]),
        ("after-commit", "worker-crash", ["duplicate"]),
    ],
)
def test_a_check_needs_no_other_declaration(shop, strategy, fault, found):
    job = job_that(
        "if job.read.execute(STATUS).fetchone() == ('paid',): job.send('mail', to='a')",
        decorator=BARE,
    )
    check = check_that("return [(m.channel, m['to']) for m in sent] == [('mail', 'a')]")
    assert verdict(shop(job=job, extra=check), strategy, fault) == (found, len(found))


@pytest.mark.parametrize("strategy", ["row-lock", "retry", "model-hook"])
def test_a_strategy_that_needs_the_row_says_so(shop, strategy):
    experiment = shop(job=job_that("job.send('mail')", decorator=BARE), extra=ONE_MAIL)
    assert "needs a depends_on" in experiment.explore(STRATEGIES[strategy]).not_applicable


@pytest.mark.parametrize(("lock", "found"), [("", ["violation"]), (" FOR UPDATE", [])])
def test_different_requests_race_and_one_may_be_refused(shop, lock, found):
    requests = "".join(
        request_that(
            f"if db.execute(STATUS + {lock!r}).fetchone() != ('pending',): raise ValueError",
            f"db.execute(\"UPDATE orders SET status = '{name}' WHERE id = 1\")",
            "db.execute('UPDATE stock SET units = units - 1')",
            name=name,
        )
        for name in ("ship", "cancel")
    )
    assert verdict(shop(requests, "", extra=units_are(9))) == (found, len(found))


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ("@scenario.request(times=0)\ndef r(db, enqueue): ...", "times= is a whole number"),
        ("@scenario.request(times=99)\ndef r(db, enqueue): ...", "at most 9 requests"),
        ("@scenario.request(2)\ndef r(db, enqueue): ...", r"request\(times=2\)"),
        ("@scenario.request\ndef r(db): ...", r"defined as r\(db, enqueue\)"),
        ("@scenario.request\ndef r(db, enqueue): oops", "the request failed: NameError"),
        ("@scenario.job(Change('orders'))\ndef j(job): ...", r"job\(depends_on=\.\.\."),
        ("@scenario.job(depends_on='orders')\ndef j(job): ...", "depends_on needs a Change"),
        ("@scenario.job(effects=Sent('mail'))\ndef j(job): ...", "effects needs a list"),
        ("@scenario.check()\ndef c(db, sent): ...", "no brackets"),
        ("@scenario.check\ndef c(db): ...", r"defined as c\(db, sent\)"),
        ("@scenario.check\nasync def c(db, sent): ...", "plain function"),
        (check_that("db.execute('TABLE nowhere')"), "the check cannot run: UndefinedTable"),
        (check_that("db.execute(PAY)"), "the check cannot run: ReadOnly"),
        (check_that("sent['mail']"), "the check cannot run: TypeError"),
        (check_that("assert not sent, 'no mail'"), "even when nothing overlaps.*: no mail"),
    ],
)
def test_a_mistake_in_a_declaration_is_named(shop, mistake, words):
    with pytest.raises(ScriptError, match=rf"^shop\.py.*{words}"):
        shop(extra=textwrap.dedent(mistake)).explore(FIXED)
