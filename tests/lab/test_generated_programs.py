"""The lab and the log checker judge the same random programs, each in its own way.

An oracle that knows only the final rows and what was sent judges the lab in turn.
"""

import itertools
import json
import os
import random
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import psycopg
import pytest
from hypothesis import HealthCheck, given, reject, settings
from hypothesis import strategies as st

from racekit import Change, Row, Scenario, Sent
from racekit.lab.experiment import open_experiment
from racekit.lab.faults import FAULTS, Injector
from racekit.lab.outcomes import tally
from racekit.lab.scheduling.problems import Deadlock, NotApplicable
from racekit.lab.scheduling.search import Search
from racekit.lab.script_trial.narrator import TracingNarrator
from racekit.lab.script_trial.runtime import Conditions
from racekit.lab.script_trial.trial import ScriptTrial
from racekit.lab.scripts import Script
from racekit.lab.strategies import STRATEGIES
from racekit.logs import analyze
from tests.logs.stamping import as_recorded, attempts_of, tie_of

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
PROGRAMS = int(os.environ.get("RACEKIT_PROGRAMS", "200"))
quick = settings(deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))


@pytest.fixture(scope="module")
def env(server):
    with open_experiment(Script("generated", Path(__file__), "", scenario), server) as experiment:
        yield experiment.env


@pytest.fixture(scope="module")
def runs(env):
    """Each random run's trace, and what the lab made of every job in it."""
    played = []

    @settings(quick, max_examples=PROGRAMS)
    @given(
        requests(),
        jobs,
        # Most strategies are fixes, and most faults end a run early. Races need the rest.
        st.just("direct") | st.sampled_from(list(STRATEGIES)),
        st.just("none") | st.sampled_from(list(FAULTS)),
        st.integers(0, 2**32).map(random.Random),
    )
    def run(ops, job, strategy, fault, rng):
        program.request, program.job = ops, job
        name = f"{len(played)}-{strategy}-{fault}"
        narrator = TracingNarrator(name)
        conditions = Conditions(STRATEGIES[strategy], timeout=30)
        injector = Injector([FAULTS[fault]], lambda *_: rng.random() < 0.5)
        trial = ScriptTrial(env, conditions, injector, lambda r, _: rng.choice(list(r)), narrator)
        try:
            trial.run()
        except (NotApplicable, Deadlock):
            reject()
        trace = [json.loads(event.to_json()) for event in narrator.events]
        played.append(SimpleNamespace(name=name, trace=trace, jobs=trial.judge.records))

    run()
    return played


def judged(logs, directory):
    """Each log's findings, by job id. One analysis of all, as starting one is most of its cost."""
    found = {}
    for name, lines in logs.items():
        (directory / name).write_text("".join(f"{json.dumps(line)}\n" for line in lines))
        found[name] = {}
    for finding in analyze([directory]).findings:
        found[Path(finding.evidence.lines[0].file).name][finding.job_id] = finding
    return found


def test_the_checker_agrees_with_the_lab(runs, tmp_path):
    found = judged({run.name: run.trace for run in runs}, tmp_path)
    for run in runs:
        told = {job: (f.kind, f.effect_lost, f.certainty) for job, f in found[run.name].items()}
        expected = {job.id: (job.kind, job.effect_lost, "proven") for job in run.jobs if job.kind}
        assert told == expected, tmp_path / run.name


@pytest.mark.parametrize(
    "skews", [None, [0], [-2, -0.003, 0.003, 2]], ids=["one host", "hosts", "skewed hosts"]
)
def test_the_checker_agrees_with_the_lab_on_timed_logs(runs, tmp_path, skews):
    """The same runs as production would log them: on one host, or on several with these skews.

    A timed log does not say which write a job needs. So jobs that were published in a transaction
    that has nothing to do with their row are left out. For all others:

    - A `proven` finding has the lab's kind, whatever the clocks.
    - A job in which the lab found nothing is at most a suspect.
    - On one host, a job whose enqueue commits or is undone with its write has the lab's kind.
    """
    rng = random.Random(0)
    logs = {
        run.name: as_recorded(run.trace, n, skews and rng.choices(skews, k=5), rng)
        for n, run in enumerate(runs)
    }
    found = judged(logs, tmp_path)
    wrong, decided = [], set()
    for run in runs:
        for job in run.jobs:
            job_id, kind = f"{run.name}/{job.id}", job.kind
            if kind == "duplicate" and attempts_of(job_id, logs[run.name]) == 1:
                # Nothing in a timed log says that one attempt should not send two mails.
                kind = "latent" if job.published_uncommitted else None
            tie, finding = tie_of(job_id, logs[run.name]), found[run.name].get(job_id)
            told, certainty = (finding.kind, finding.certainty) if finding else (None, None)
            times_decide = skews is None and tie == "together"
            must_agree = (
                times_decide or certainty == "proven" or (certainty == "likely" and not kind)
            )
            if tie != "unrelated" and must_agree:
                decided.add(kind)
                if told != kind:
                    wrong.append(f"{job_id} is {kind}, and not {certainty} {told}")
    assert not wrong, f"in {tmp_path}:\n" + "\n".join(wrong)
    assert {"phantom", "latent"} <= decided
    assert skews or "early" in decided


@settings(quick, max_examples=25)
@given(requests(keys=(1,)), jobs, st.sampled_from(["direct", "row-lock", "after-commit"]))
def test_the_reduced_search_agrees_with_the_full_one(env, ops, job, strategy):
    program.request, program.job = ops, job[:3]

    def fates(search):
        seen, more = set(), True
        while more:
            trial = ScriptTrial(
                env, Conditions(STRATEGIES[strategy], timeout=30), Injector(), search
            )
            trial.run()
            seen.add(tuple((r.kind, r.saw_old, r.missing) for r in trial.judge.records))
            more = search.advance(trial.scheduler.taken)
        return seen

    assert fates(Search()) == fates(Search(reduce=False))


SEATS = """
    CREATE TABLE seats (plan int, seat int, state text, uses int, PRIMARY KEY (plan, seat));
    CREATE TABLE grants (plan int, seat int, id serial, at timestamptz DEFAULT clock_timestamp());
    INSERT INTO seats VALUES (1, 1, 'free', 0), (1, 2, 'free', 0);
"""
SEAT = "WHERE plan = %s AND seat = %s"


def workload(rng):
    """Two calls in all: from two requests or from one, and for one seat or for two."""
    seats = [(1, 1), rng.choice([(1, 1), (1, 1), (1, 2)])]
    guard = rng.choice([None, "", " FOR UPDATE"])
    requests = rng.choice([[seats], [seats[:1], seats[1:]]])
    first = rng.choice(["claim", "unused", "locked unused", "taken", "count"])
    job = [first, *rng.sample(["count", "grant", "mail"], rng.randint(1, 3))]
    return SimpleNamespace(requests=requests, guard=guard, job=job, declared=rng.random() < 0.6)


def assign(plan, seats, job, db, enqueue):
    state = f"SELECT state FROM seats {SEAT}{plan.guard}"
    if plan.guard is None or db.execute(state, seats[0]).fetchone() == ("free",):
        for seat in seats:
            db.execute(f"UPDATE seats SET state = 'taken' {SEAT}", seat)
            enqueue(job, *seat)


def welcome(plan, db, send, seat):
    for operation in plan.job:
        if operation == "claim":
            if not db.execute(f"UPDATE seats SET uses = 1 {SEAT} AND uses = 0", seat).rowcount:
                return
        elif operation == "grant":
            db.execute("INSERT INTO grants VALUES (%s, %s)", seat)
        elif operation == "mail":
            send("mail", seat=seat)
        else:
            lock = " FOR UPDATE" if operation == "locked unused" else ""
            read = db.execute(f"SELECT state, uses FROM seats {SEAT}{lock}", seat)
            state, uses = read.fetchone()
            if operation == "count":
                db.execute(f"UPDATE seats SET uses = {uses + 1} {SEAT}", seat)
            elif state != "taken" if operation == "taken" else uses:
                return


def left_behind(db, mails):
    rows = (
        db.execute(f"SELECT {what}").fetchall()
        for what in ("* FROM seats", "plan, seat FROM grants")
    )
    return repr([*map(sorted, rows), sorted(mails)])


def serial_endings(plan, db):
    """Every order of whole requests and whole jobs, on one connection and without the lab."""
    endings = set()
    for choices in itertools.product(range(2), repeat=3):
        mails, waiting = [], []

        def enqueue(_, *seat, mails=mails, waiting=waiting):
            waiting.append(lambda: welcome(plan, db, lambda _, seat: mails.append(seat), seat))

        waiting += [partial(assign, plan, seats, None, db, enqueue) for seats in plan.requests]
        with db.transaction(force_rollback=True):
            for choice in (*choices, 0):
                if waiting:
                    waiting.pop(choice % len(waiting))()
            assert not waiting
            endings.add(left_behind(db, mails))
    return endings


def script_of(plan, mails):
    seats, key = Scenario(SEATS), ("plan", "seat")

    def job(context, *seat):
        def send(channel, seat):
            mails.append(seat)
            context.send(channel, seat=seat)

        welcome(plan, context.write, send, seat)

    effects = {"grant": Row("grants", key=key), "mail": Sent("mail")}
    declared = [effects[name] for name in plan.job if name in effects and plan.declared]
    seats.job(depends_on=Change("seats", "state", to="taken", key=key), effects=declared)(job)
    for wanted in plan.requests:
        seats.request(lambda db, enqueue, wanted=wanted: assign(plan, wanted, job, db, enqueue))
    return Script("generated", Path(__file__), "", seats)


def test_no_run_is_clean_unless_it_ends_like_a_serial_one(server):
    seen = set()
    for seed in range(PROGRAMS // 10):
        rng, mails = random.Random(seed), []
        plan = workload(rng)
        with open_experiment(script_of(plan, mails), server) as experiment:
            db = experiment.env.observer
            serial = serial_endings(plan, db)
            for _ in range(8):
                strategy = STRATEGIES[rng.choice(["direct", "after-commit", "after-commit"])]
                trial = experiment.new_trial(
                    strategy, Injector(), lambda ready, _, rng=rng: rng.choice(list(ready))
                )
                mails.clear()
                ending = left_behind(trial.play().env.observer, mails)
                outcome = tally([trial.conclude().schedule()])
                clean, like_serial = outcome.status == 0, ending in serial
                assert like_serial or not clean, (seed, plan, ending)
                # With no effects declared and no job too soon, the ending is all there is to judge.
                if not plan.declared and strategy.name == "after-commit":
                    assert clean == like_serial, (seed, plan, ending)
                seen.add((len(plan.requests), clean, like_serial))
    assert {(n, same, same) for n in (1, 2) for same in (True, False)} <= seen
