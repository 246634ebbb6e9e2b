"""The lab and the log checker judge the same random programs, each in its own way."""

import random
from pathlib import Path
from types import SimpleNamespace

import psycopg
import pytest
from hypothesis import HealthCheck, given, reject, settings
from hypothesis import strategies as st

from racekit import Change, Row, Scenario, Sent
from racekit.lab.experiment import open_experiment
from racekit.lab.faults import FAULTS, Injector
from racekit.lab.scheduling.problems import Deadlock, NotApplicable
from racekit.lab.scheduling.search import Search
from racekit.lab.scripts import Script
from racekit.lab.strategies import STRATEGIES
from racekit.lab.trials.narrator import Narrator
from racekit.lab.trials.trial import Conditions, Trial
from racekit.logs import analyze

scenario = Scenario("""
    CREATE TABLE orders (id int PRIMARY KEY, status text NOT NULL);
    CREATE TABLE receipts (order_id int);
    CREATE TABLE notes (id int PRIMARY KEY, hits int);
    INSERT INTO orders VALUES (1, 'pending'), (2, 'pending');
    INSERT INTO notes VALUES (1, 0);
""")
program = SimpleNamespace(request=[], job=[])


@scenario.request
def request(db, enqueue):
    depth = 0

    def run(operations):
        nonlocal depth
        for operation, argument in operations:
            if operation == "pay":
                db.execute("UPDATE orders SET status = 'paid' WHERE id = %s", [argument])
            elif operation == "note":
                db.execute("UPDATE notes SET hits = hits + 1")
            elif operation == "enqueue":
                enqueue(receipt, argument)
            elif operation in ("block", "failing block"):
                depth += 1
                with db.transaction():
                    run(argument)
                    if operation == "failing block":
                        raise psycopg.Rollback
                depth -= 1
            elif depth == 0:
                db.commit() if operation == "commit" else db.rollback()

    run(program.request)


@scenario.job(
    depends_on=Change("orders", "status", to="paid"),
    effects=[Row("receipts", key="order_id"), Sent("mail")],
)
def receipt(job, key):
    for operation in program.job:
        if operation in ("check", "locked check", "look"):
            lock = " FOR UPDATE" if operation == "locked check" else ""
            row = job.read.execute(f"SELECT status FROM orders WHERE id = {key}{lock}").fetchone()
            if row != ("paid",) and operation != "look":
                return
        elif operation == "row":
            job.write.execute("INSERT INTO receipts VALUES (%s)", [key])
        elif operation == "undone row":
            with job.write.transaction(force_rollback=True):
                job.write.execute("INSERT INTO receipts VALUES (%s)", [key])
        elif operation == "mail":
            job.send("mail")
        else:
            raise ValueError


@st.composite
def requests(draw, keys=(1, 2)):
    """Each order is paid and enqueued once, anywhere among blocks, commits and other writes."""
    chosen = keys[: draw(st.integers(1, len(keys)))]
    extras = st.lists(st.sampled_from(["note", "commit", "rollback"]), max_size=2)
    operations = [(name, key) for key in chosen for name in ("pay", "enqueue")]
    operations = draw(st.permutations(operations + [(name, None) for name in draw(extras)]))
    for _ in range(draw(st.integers(0, 2))):
        start = draw(st.integers(0, len(operations) - 1))
        end = draw(st.integers(start + 1, len(operations)))
        block = draw(st.sampled_from(["block", "block", "failing block"])), operations[start:end]
        operations = [*operations[:start], block, *operations[end:]]
    return operations


jobs = st.builds(
    lambda first, rest: [first, *rest],
    st.sampled_from(["check", "look", "locked check", "mail"]),
    st.just(["row", "mail"])
    | st.lists(st.sampled_from(["row", "mail", "undone row", "check", "raise"]), max_size=4),
)
quick = settings(deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))


@pytest.fixture(scope="module")
def bench(server):
    with open_experiment(Script("generated", Path(__file__), "", scenario), server) as experiment:
        yield experiment.bench


def test_the_checker_agrees_with_the_lab(bench, tmp_path):
    by_the_lab = {}

    @settings(quick, max_examples=150)
    @given(
        requests(),
        jobs,
        st.sampled_from(list(STRATEGIES)),
        st.sampled_from(["none", *FAULTS]),
        st.integers(0, 2**32).map(random.Random),
    )
    def run(ops, job, strategy, fault, rng):
        program.request, program.job = ops, job
        trace = tmp_path / f"{len(by_the_lab)}-{strategy}-{fault}.jsonl"
        narrator = Narrator(trace.stem)
        conditions = Conditions(STRATEGIES[strategy], timeout=30)
        injector = Injector([FAULTS[fault]], lambda *_: rng.random() < 0.5)
        trial = Trial(bench, conditions, injector, lambda r, _: rng.choice(list(r)), narrator)
        try:
            trial.run()
        except (NotApplicable, Deadlock):
            reject()
        trace.write_text("".join(f"{line.to_json()}\n" for line in narrator.events))
        by_the_lab[trace] = {(r.id, r.kind, r.effect_lost) for r in trial.ledger.records if r.kind}

    run()
    # All at once, since starting the checker costs far more than one trace does.
    findings = analyze([tmp_path]).findings
    assert all(finding.certainty == "proven" for finding in findings)
    for trace, expected in by_the_lab.items():
        own = (f for f in findings if f.evidence.lines[0].file == str(trace))
        assert {(f.job_id, f.kind, f.effect_lost) for f in own} == expected, trace.read_text()


@settings(quick, max_examples=25)
@given(requests(keys=(1,)), jobs, st.sampled_from(["direct", "row-lock", "after-commit"]))
def test_the_reduced_search_agrees_with_the_full_one(bench, ops, job, strategy):
    program.request, program.job = ops, job[:3]

    def fates(search):
        seen, more = set(), True
        while more:
            trial = Trial(bench, Conditions(STRATEGIES[strategy], timeout=30), Injector(), search)
            trial.run()
            seen.add(tuple((r.kind, r.saw_old, r.missing) for r in trial.ledger.records))
            more = search.advance(trial.scheduler.taken)
        return seen

    assert fates(Search()) == fates(Search(reduce=False))
