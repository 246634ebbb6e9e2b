import subprocess
import sys

import pytest

from racekit.lab.faults import FAULTS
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


CELLS = [
    (name, strategy, fault)
    for name in bundled()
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
