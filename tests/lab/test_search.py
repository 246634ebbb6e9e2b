import subprocess
import sys

import pytest

from racekit.lab.exploration import explore
from racekit.lab.faults import FAULTS
from racekit.lab.isolation import Isolation
from racekit.lab.outcomes import Interrupted
from racekit.lab.plan import HARMS
from racekit.lab.scheduling.problems import Nondeterminism
from racekit.lab.scheduling.search import Search
from racekit.lab.scheduling.simple_sql import parse
from racekit.lab.scheduling.tokens import Token, WrongToken
from racekit.lab.scripts import bundled
from racekit.lab.strategies import STRATEGIES


def fates(experiment, strategy, fault, *, reduce):
    """Every distinct combination of what the jobs saw and did."""
    seen = set()

    def note(trial):
        records = trial.judge.records
        seen.add(frozenset((r.id, r.kind, r.saw_old, r.missing, r.repeated) for r in records))

    outcome = experiment.explore(STRATEGIES[strategy], FAULTS[fault], reduce=reduce, progress=note)
    assert outcome.exhausted
    return seen, outcome.schedules


# The full search of these is quick only where the jobs wait for the commit.
OVERLAPS = ["double-click", "overlapping-sweep", "fan-in"]
CELLS = [(name, "after-commit", "none") for name in OVERLAPS] + [
    (name, strategy, fault)
    for name in bundled()
    if name not in OVERLAPS
    for strategy, fault in [
        ("direct", "none"),
        ("direct", "rollback"),
        ("after-commit", "none"),
        # With three jobs, these have too many orders to try them all.
        *([("retry", "none"), ("row-lock", "savepoint-rollback")] if name != "bulk-import" else []),
    ]
]


@pytest.mark.parametrize(("name", "strategy", "fault"), CELLS)
def test_the_reduced_search_finds_all_that_the_full_one_does(experiment, name, strategy, fault):
    scenario = experiment(name)
    reduced, fewer = fates(scenario, strategy, fault, reduce=True)
    full, more = fates(scenario, strategy, fault, reduce=False)
    assert reduced == full
    assert fewer < more or strategy == "after-commit"


def test_independent_jobs_cost_one_order_for_each_outcome(experiment):
    seen, schedules = fates(experiment("bulk-import"), "direct", "none", reduce=True)
    assert len(seen) == schedules == 2**3


def test_a_limit_makes_the_search_inconclusive(experiment):
    outcome = experiment("bulk-import").explore(STRATEGIES["direct"], limit=1)
    assert (outcome.schedules, outcome.exhausted, outcome.status) == (1, False, 3)


def test_a_limit_also_bounds_the_orders_that_look_for_a_faults_points(experiment):
    outcome = experiment("bulk-import").explore(
        STRATEGIES["direct"], FAULTS["relay-crash"], limit=1
    )
    assert (outcome.applies, outcome.exhausted, outcome.status) == (True, False, 3)


PROGRAM = """
from psycopg import IntegrityError
from racekit import Change, Scenario

scenario = Scenario('''
    CREATE TABLE users (id int PRIMARY KEY, n int DEFAULT 0);
    CREATE TABLE counters (id int PRIMARY KEY, n int);
    INSERT INTO counters VALUES (0, 0), (1, 0), (2, 0);
    CREATE TABLE notes ({notes});
    {setup}
''')

@scenario.request
def request(db, enqueue):
    db.execute("INSERT INTO users SELECT DISTINCT unnest(%s::int[])", [{keys}])
    for key in {keys}:
        enqueue(work, key)

@scenario.job(depends_on=Change("users"))
def work(job, key):
    def ask(sql, *values):
        try:
            cursor = job.write.execute(sql, values or None)
        except IntegrityError:
            return None
        return (cursor.fetchone() or [None])[0] if cursor.description else cursor.rowcount
    {body}
"""
READ = "ask('SELECT n FROM counters WHERE id = %s', {})"
WRITE = "ask('UPDATE counters SET n = %s WHERE id = %s', {}, {})"
NOTE = "ask('INSERT INTO notes VALUES (%s, %s)', {})"
OWN_ROW = WRITE.format(READ.format("key") + " + 1", "key")
SKEW = WRITE.format(READ.format("3 - key") + " + 1", "key")
TRAPS = {
    "one row, twice": {"body": OWN_ROW, "keys": [1, 1]},
    "a shared counter": {"body": WRITE.format(READ.format(0) + " + key", 0)},
    "one key in two spellings": {
        "body": WRITE.format(READ.format("'00'") + " + key", "0 if key == 1 else '0'")
    },
    "each other's row": {"body": SKEW},
    "each other's row, in a snapshot": {"body": SKEW, "isolation": Isolation.REPEATABLE_READ},
    "each other's row, serializable": {"body": SKEW, "isolation": Isolation.SERIALIZABLE},
    "a fan-in": {
        "body": WRITE.format(1, "key")
        + "; "
        + NOTE.format("key, ask('SELECT sum(n) FROM counters')")
    },
    "an OR": {
        "body": WRITE.format("ask('SELECT max(n) FROM counters WHERE id = 0 OR n = 1') + 1", "key")
    },
    "a second unique column": {
        "body": NOTE.format("key, 7"),
        "notes": "id int PRIMARY KEY, n int UNIQUE",
    },
    "a unique expression": {
        "body": NOTE.format("key, 6 + key"),
        "setup": "CREATE UNIQUE INDEX ON notes ((n / 10));",
    },
    "a sequence": {
        "body": "ask('INSERT INTO notes (id) VALUES (%s)', key)",
        "notes": "id int PRIMARY KEY, n serial",
    },
    "a parent that the other inserts": {
        "body": f"{NOTE.format('1, 9')} if key == 1 else ask('INSERT INTO counters VALUES (9, 0)')",
        "notes": "id int PRIMARY KEY, n int REFERENCES counters",
    },
    "a cascade": {
        "body": "ask('DELETE FROM counters WHERE id = 0') if key == 1 else "
        + WRITE.format("ask('SELECT count(*) FROM notes WHERE id = 5')", 2),
        "notes": "id int PRIMARY KEY, n int REFERENCES counters ON DELETE CASCADE",
        "setup": "INSERT INTO notes VALUES (5, 0);",
    },
    "a key that moves": {
        "body": "ask('UPDATE counters SET id = 9 WHERE id = 1') if key == 1 else "
        + NOTE.format("2, " + READ.format(9))
    },
    "a trigger": {
        "body": NOTE.format("key, 0"),
        "setup": """
            CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS $$
            BEGIN UPDATE counters SET n = NEW.id WHERE id = 0; RETURN NEW; END $$;
            CREATE TRIGGER stamp BEFORE INSERT ON notes FOR EACH ROW EXECUTE FUNCTION stamp();""",
    },
    "a view": {
        "body": WRITE.format("ask('SELECT n FROM mirror WHERE id = %s', key) + 1", "key"),
        "setup": "CREATE VIEW mirror AS SELECT 3 - id AS id, n FROM counters;",
    },
}


@pytest.fixture
def program(experiment, tmp_path):
    def build(body, keys=(1, 2), notes="id int PRIMARY KEY, n int", setup="", **options):
        path = tmp_path / "program.py"
        path.write_text(PROGRAM.format(body=body, keys=list(keys), notes=notes, setup=setup))
        return experiment(path, **options)

    return build


def endings(scenario, strategy="after-commit", *, reduce=True):
    """Every distinct set of final rows and verdicts, whichever of two twins got which."""
    seen, rows = set(), []

    def new_trial(injector, choose):
        trial = scenario.new_trial(STRATEGIES[strategy], injector, choose)
        conclude = trial.conclude

        # The judge may run the scenario again, so the rows are read ahead of it.
        def look_first():
            read = scenario.env.observer.execute
            rows[:] = [sorted(map(str, read(f"TABLE {name}"))) for name in ("counters", "notes")]
            return conclude()

        trial.conclude = look_first
        return trial

    def note(trial):
        jobs = sorted(f"{r.args} {r.kind} {type(r.error)}" for r in trial.judge.records)
        seen.add(repr((rows, jobs)))

    outcome = explore(new_trial, FAULTS["none"], 10_000, note, reduce=reduce, stop_at=())
    assert outcome.exhausted
    return seen, outcome.schedules


@pytest.mark.parametrize("trap", TRAPS)
def test_jobs_that_only_look_independent_end_in_every_way(program, trap):
    scenario = program(**TRAPS[trap])
    full, _ = endings(scenario, reduce=False)
    assert len(full) > 1
    assert endings(scenario)[0] == full


def test_twins_that_race_with_the_commit_end_in_every_way(program):
    scenario = program("ask('SELECT 1 FROM users WHERE id = %s', key)", keys=[1, 1])
    full, _ = endings(scenario, "direct", reduce=False)
    assert endings(scenario, "direct") == (full, 3)


def test_twins_take_a_lock_in_one_order(program):
    scenario = program("ask('UPDATE counters SET n = n + 1 WHERE id = 0')", keys=[1, 1])
    assert endings(scenario)[1] == 2


INDEPENDENT = {
    "body": "ask('SELECT 1 FROM users WHERE id = %s', key) and "
    + NOTE.format("key, key")
    + " and ask('UPDATE users SET n = 1 WHERE id = %s', key)",
    "notes": "id int PRIMARY KEY REFERENCES users, n int UNIQUE",
}


def test_jobs_on_rows_of_their_own_have_one_order(program):
    outcome = program(**INDEPENDENT, keys=range(8)).explore(STRATEGIES["after-commit"])
    assert (outcome.schedules, outcome.exhausted, outcome.status) == (1, True, 0)


@pytest.mark.parametrize(("fault", "kind"), [("none", "early"), ("rollback", "phantom")])
def test_a_crowd_of_jobs_stops_at_its_first_finding(program, fault, kind):
    scenario = program(**INDEPENDENT, keys=range(12))
    outcome = scenario.explore(STRATEGIES["direct"], FAULTS[fault], stop_at=HARMS)
    assert (outcome.anomalies, outcome.stopped_at_finding) == ([kind], True)
    assert not outcome.exhausted
    assert outcome.schedules <= 10


TANGLED = {
    "body": "ask('SELECT 1 FROM users WHERE id = %s', key) and "
    "ask('UPDATE counters SET n = n + 1 WHERE id = 0')",
    "keys": range(8),
}


def test_a_likely_order_finds_what_depth_first_misses_and_is_shrunk(program):
    scenario = program(**TANGLED)
    outcome = scenario.explore(STRATEGIES["direct"], stop_at=HARMS)
    findings = scenario.replay(outcome.witnesses[0].token).schedule.findings
    assert outcome.schedules <= 10
    assert [finding.kind for finding in findings].count("early") == 1


def test_a_space_beyond_the_limit_is_sampled_and_never_clean(program):
    outcome = program(**TANGLED).explore(STRATEGIES["after-commit"], limit=40, stop_at=HARMS)
    assert (outcome.schedules, outcome.exhausted, outcome.status) == (40, False, 3)
    assert outcome.sampled >= 4


def test_jobs_that_queue_for_one_row_are_searched_whole(program):
    outcome = program(**TANGLED | {"keys": range(4)}).explore(STRATEGIES["after-commit"])
    assert (outcome.problem, outcome.exhausted, outcome.status) == (None, True, 0)


def test_an_order_that_the_server_will_not_repeat_is_not_blamed_on_the_script(program):
    scenario, search_trials = program(OWN_ROW, keys=[1, 1]), []

    def new_trial(injector, choose):
        def disagree(ready, taken):
            trial.scheduler.contested = True
            raise Nondeterminism

        if isinstance(choose, Search):
            search_trials.append(choose)
            choose = disagree if len(search_trials) > 1 else choose
        trial = scenario.new_trial(STRATEGIES["after-commit"], injector, choose)
        return trial

    outcome = explore(new_trial, FAULTS["none"], 50, lambda trial: None, stop_at=())
    assert "PostgreSQL picks" in str(outcome.problem)
    assert not outcome.exhausted
    assert outcome.witnesses, "the sample finds the lost update"


def test_ctrl_c_keeps_what_is_known_and_is_never_clean(program):
    trials = []

    def interrupt(trial):
        trials.append(trial)
        if len(trials) == 3:
            raise KeyboardInterrupt

    with pytest.raises(Interrupted) as caught:
        program(**TANGLED).explore(STRATEGIES["after-commit"], progress=interrupt)
    outcome = caught.value.outcome
    assert (outcome.schedules, outcome.exhausted, outcome.status) == (2, False, 3)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT n FROM t WHERE id = 1 OR id = 2",
        "SELECT n FROM t WHERE NOT (n = 0 AND id = 1)",
        "SELECT n FROM t WHERE (id = 1 AND done) = false",
        "SELECT n FROM t WHERE id = 1 + 1",
        "SELECT n FROM t WHERE n = 0 -- AND id = 1",
        "SELECT (SELECT 1 FROM u) FROM t WHERE id = 1",
        "SELECT total(n) FROM t WHERE id = 1",
        "SELECT n FROM t, u WHERE id = 1",
        "UPDATE t SET n = u.n FROM u WHERE t.id = 1",
        "UPDATE t SET (id, n) = (2, 0) WHERE id = 1",
        "DELETE FROM t WHERE id = 1; DELETE FROM u",
        "INSERT INTO t VALUES (1), (2)",
        "INSERT INTO t VALUES (1) ON CONFLICT (id) DO UPDATE SET id = (2)",
    ],
)
def test_a_statement_that_can_reach_other_rows_is_left_unread(sql):
    assert parse(sql) is None


@pytest.fixture
def busy_cores():
    spin = [sys.executable, "-c", "print(flush=True)\nwhile True: pass"]
    spinners = [subprocess.Popen(spin, stdout=subprocess.PIPE) for _ in range(2)]
    for spinner in spinners:
        spinner.stdout.readline()
    yield
    for spinner in spinners:
        spinner.kill()
        spinner.communicate()


@pytest.mark.parametrize("name", ["checkout", "job-chain"])
def test_a_token_replays_one_timeline_a_hundred_times(experiment, busy_cores, name):
    scenario = experiment(name)
    token = Token.parse(str(scenario.explore(STRATEGIES["direct"]).witnesses[0].token))
    stories = [scenario.replay(token) for _ in range(100)]
    assert all(story.moments == stories[0].moments for story in stories)
    assert {(story.subject.kind, story.subject.effect_lost) for story in stories} == {
        ("early", True)
    }


def test_a_lock_wait_is_a_step_of_its_own_order(experiment):
    scenario, trials = experiment("locking-worker"), []
    scenario.explore(STRATEGIES["direct"], progress=trials.append)
    tokens = [trial.schedule().token for trial in trials]
    texts = ["|".join(m.text for m in scenario.replay(token).moments) for token in tokens]
    assert sum("waits for a lock of the request|COMMIT|gets the lock" in t for t in texts) == 1


OLD_TOKENS = [
    ("checkout", "1.direct.none.rc.a7b2a1.a903d1", "early"),
    ("checkout", "1.direct.rollback@request_1.rc.a8b2.95d9e5", "phantom"),
    ("checkout", "1.direct.savepoint-rollback@request_1.rc.a10b2.46c130", "phantom"),
    ("checkout", "1.after-commit.crash-after-commit@request_1.rc.a8.8426df", "lost"),
    ("checkout", "1.direct.broker-down@request_2.rc.a8b2.95d9e5", "phantom"),
    ("checkout", "1.outbox.relay-crash@request_1_3.rc.a8b4c6d4e4.50f5e3", "duplicate"),
    ("checkout", "1.pg-queue.worker-crash@request_1_5.rc.a8b8c10.ff760b", "duplicate"),
    ("checkout", "1.after-commit.replica-lag.rc.a8c2b1.36c858", "stale"),
    ("checkout", "1.inline.rollback@request_1.rc.a9.365d3b", "phantom"),
    ("checkout", "1.retry.none.rc.a7b3c3d2a1.07fe6e", "early"),
    ("checkout", "1.direct.none.rc2.b7c2b1a7d4a1.82ac12", "early"),
    ("job-chain", "1.direct.none.rc.a5b5c2b1.8ca28a", "early"),
    ("locking-worker", "1.direct.none.rr.a4b2a1b1.0e92a3", "early"),
]


@pytest.mark.parametrize(("name", "text", "kind"), OLD_TOKENS)
def test_a_token_of_the_first_release_still_replays(experiment, server, name, text, kind):
    token = Token.parse(text)
    if token.fault == "replica-lag" and server.standby() is None:
        pytest.skip("replica-lag needs a throwaway cluster")
    story = experiment(name, isolation=token.isolation).replay(token)
    assert (str(story.schedule.token), story.subject.kind) == (text, kind)


def test_a_token_from_another_script_is_refused(experiment):
    token = experiment("checkout").explore(STRATEGIES["direct"]).witnesses[0].token
    with pytest.raises(WrongToken):
        experiment("signup").replay(token)
