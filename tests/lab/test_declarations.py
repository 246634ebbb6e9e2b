"""What a script can declare about real tables, and what it is told about a mistake."""

import pytest

from racekit import Change, Row, Scenario, Sent
from racekit.findings import ExitStatus, Kind
from racekit.lab.scenario import ScriptError
from racekit.lab.strategies import STRATEGIES

DIRECT = STRATEGIES["direct"]
SEATS = """
    CREATE TABLE seats (plan int, seat int, holder text, PRIMARY KEY (plan, seat));
    CREATE TABLE badges (plan int, seat int, notes json);
    INSERT INTO seats VALUES (1, 1, 'ann'), (1, 2, NULL);
    INSERT INTO badges VALUES (1, 1, '{"for":"ann"}');
"""
TAKE_A_SEAT = """
    @scenario.request
    def request(db, enqueue):
        db.execute("UPDATE seats SET holder = 'ann' WHERE plan = 1 AND seat = 2")
        enqueue(work, 1, 2)
"""
KEY = '("plan", "seat")'


def seats(shop, change_key=KEY, row_key=KEY):
    job = f"""
        @scenario.job(
            depends_on=Change("seats", "holder", to="ann", key={change_key}),
            effects=[Row("badges", key={row_key}, notes={{"for": "ann"}})],
        )
        def work(job, plan, seat):
            job.write.execute(
                "INSERT INTO badges SELECT plan, seat, json_build_object('for', holder) "
                "FROM seats WHERE plan = %s AND seat = %s", [plan, seat]
            )
    """
    return shop(TAKE_A_SEAT, job, SEATS)


def assert_early_until_fixed(experiment):
    for strategy in ("direct", "row-lock"):
        outcome = experiment.explore(STRATEGIES[strategy])
        assert outcome.anomalies == [Kind.EARLY]
    assert experiment.explore(STRATEGIES["after-commit"]).status is ExitStatus.NOTHING_FOUND
    return experiment.replay(outcome.witnesses[0].token)


def test_a_key_of_two_columns(shop):
    story = assert_early_until_fixed(seats(shop))
    (finding,) = story.schedule.findings
    assert (finding.entity, finding.effect_lost) == ("seats=(1,2)", True)


def test_a_key_that_matches_two_rows_is_refused(shop):
    with pytest.raises(ScriptError, match="plan = 1 matches 2 rows of seats, and must single out"):
        seats(shop, '"plan"').explore(DIRECT)


def test_an_effect_that_another_row_can_pass_for_is_refused(shop):
    with pytest.raises(ScriptError, match="plan = 1 matches 2 rows of badges"):
        seats(shop, row_key='"plan"').explore(DIRECT)


def test_a_job_needs_an_argument_for_each_column_of_its_key(shop):
    with pytest.raises(ScriptError, match="needs 3 arguments, and got 2"):
        seats(shop, '("plan", "seat", "holder")').explore(DIRECT)


@pytest.mark.parametrize(
    ("column", "new", "to"),
    [
        ("jsonb", """'{"b": 1, "a": 2}'""", ', to={"a": 2, "b": 1}'),
        ("json", "'[1,2]'", ", to=[1, 2]"),
        ("int[]", "'{1,2}'", ", to=[1, 2]"),
        ("timestamptz", "clock_timestamp()", ""),
    ],
)
def test_new_values(shop, column, new, to):
    request = f"""
        @scenario.request
        def request(db, enqueue):
            db.execute('''UPDATE orders SET extra = {new} WHERE id = 1''')
            enqueue(work, 1)
    """
    job = f"""
        @scenario.job(depends_on=Change("orders", "extra"{to}), effects=[Sent("mail")])
        def work(job, key):
            if job.read.execute("SELECT extra FROM orders WHERE id = 1").fetchone()[0]:
                job.send("mail")
    """
    story = assert_early_until_fixed(shop(request, job, f"ALTER TABLE orders ADD extra {column}"))
    assert story.moments[0].committed == "extra=NULL"


def test_a_job_that_depends_on_two_transactions(shop):
    request = """
        @scenario.request
        def request(db, enqueue):
            db.execute("UPDATE orders SET status = 'paid' WHERE id = 2")
            db.commit()
            db.execute("UPDATE stock SET units = 9")
            enqueue(work, 2, 1)
    """
    job = """
        needs = [Change("orders", "status", to="paid"), Change("stock", "units", argument=2)]

        @scenario.job(depends_on=needs, effects=[Sent("mail", units=9)])
        def work(job, order, item):
            job.read.execute("SELECT status FROM orders WHERE id = 2")
            job.send("mail", units=job.read.execute("SELECT units FROM stock").fetchone()[0])
    """
    story = assert_early_until_fixed(shop(request, job))
    (culprit,) = (moment for moment in story.moments if moment.culprit)
    assert "FROM stock" in culprit.text
    assert culprit.committed == "status=paid and units=10"
    assert story.schedule.findings[0].entity == "orders=2 and stock=1"


def test_one_change_of_two_that_is_never_made_is_refused(shop):
    job = """
        needs = [Change("orders", "status", to="paid"), Change("stock", "units")]

        @scenario.job(depends_on=needs, effects=[Sent("mail")])
        def work(job, key):
            job.send("mail")
    """
    with pytest.raises(ScriptError, match=r"stayed .*status=paid and units=10"):
        shop(job=job).explore(DIRECT)


def test_model_hook_says_what_it_cannot_take(shop):
    assert "a key of one column" in seats(shop).explore(STRATEGIES["model-hook"]).not_applicable


def test_a_column_that_is_not_there_is_named(shop):
    with pytest.raises(ScriptError, match=r'seats has no column "id". It has plan, seat, holder'):
        seats(shop, '"id"')


@pytest.mark.parametrize(
    "declare",
    [
        lambda: Change(3),
        lambda: Change("orders", ["status", "email"]),
        lambda: Change("orders", to="paid"),
        lambda: Change("orders", "status", deleted=True),
        lambda: Change("orders", key=()),
        lambda: Change("orders", key=("id", 2)),
        lambda: Change("orders", argument=0),
        lambda: Row("receipts", key=1),
        lambda: Sent(None),
        lambda: Scenario(None),
        lambda: Scenario("").job(depends_on=["orders"], effects=[]),
    ],
)
def test_a_mistake_gets_one_line_with_an_example(declare):
    with pytest.raises(ScriptError, match=r"\A.*(as in|is written) .*\Z"):
        declare()
