import math
import random
from collections import Counter
from datetime import datetime, timedelta

import pytest

from benchmarks.accuracy import SAMPLES, score
from racekit.findings import Certainty, Kind
from racekit.logs import analyze
from racekit.logs.checker.speeds import fast_below
from tests.logs.loaded import RECORDED, events, write

READ = "SELECT * FROM orders WHERE id = {}"
UPDATE = "UPDATE orders SET paid = true WHERE id = {}"


def at(milliseconds):
    return f"{datetime(2026, 1, 1) + timedelta(milliseconds=milliseconds):%F %T.%f}"[:-3]


def test_celerys_outcomes(tmp_path):
    lines = [
        f"[{at(0)}: INFO/MainProcess] Received task: mail[a]",
        f"[{at(5)}: INFO/ForkPoolWorker-1] Task mail[a] retry: Retry in 1s: "
        "DoesNotExist('User matching query does not exist.')",
        f"[{at(9)}: INFO/ForkPoolWorker-1] Task mail[a] succeeded in 2.5e-03s: None",
        f"[{at(9)}: ERROR/ForkPoolWorker-1] Task mail[b] raised unexpected: ValueError()",
        "Traceback (most recent call last):",
        '  File "tasks.py", line 1, in mail',
        "sqlalchemy.exc.NoResultFound: No row was found when one was required",
        f"[{at(9)}: ERROR/ForkPoolWorker-1] Task mail[c] raised unexpected: TimeoutError()",
        f"[{at(9)}: CRITICAL/ForkPoolWorker-1] Task mail[d] INTERNAL ERROR: EncodeError()",
    ]
    log = write(tmp_path / "celery.log", lines)
    assert events("job_id, kind, outcome, took, state, entity", log) == [
        ("a", "received", None, None, None, None),
        ("a", "finish", "retry", None, "missing", "user="),
        ("a", "finish", "done", 2500, None, None),
        ("b", "finish", "raised", None, "missing", None),
        ("c", "finish", "raised", None, None, None),
        ("d", "finish", "raised", None, None, None),
    ]


def test_a_real_rq_log():
    assert events("job, outcome, took, entity", RECORDED / "rq.log")[:2] == [
        ("tasks.ok", None, None, "=4821"),
        (None, "done", 1850, None),
    ]
    analysis = analyze([RECORDED / "rq.log"])
    assert (analysis.jobs, analysis.lines_understood) == (3, analysis.lines)
    assert [(f.job, f.entity, f.certainty) for f in analysis.findings] == [
        ("tasks.bad", "user=3", Certainty.SUSPECT)
    ]
    assert "no date" in analysis.notices[0]


@pytest.mark.parametrize("job", ["{}", "Send the receipt ({})"])
def test_an_rq_job_starts_whatever_its_description(tmp_path, job):
    job_id = "bfdb030e-e5a1-4bf0-90a8-57ef1531e1f7"
    lines = (f"06:32:17 Worker w: default: {said.format(job_id)}" for said in (job, "Job OK ({})"))
    found = events("kind, job_id", write(tmp_path / "rq.log", lines))
    assert found == [("start", job_id), ("finish", job_id)]


def shop(tmp_path, statements):
    """Five jobs that do their work, and then one, `last`, that runs from 1000 to 1010 ms."""
    tasks = [("last", 1000, 10)]
    for n in range(1, 6):
        tasks.append((f"job-{n}", n * 100, 40))
        statements = [
            *statements,
            *[(n * 100 - 30, 1, "BEGIN"), (n * 100 - 20, 1, UPDATE.format(n))],
            *[(n * 100 - 10, 1, "COMMIT"), (n * 100 + 5, 2, READ.format(n))],
            (n * 100 + 38, 2, f"INSERT INTO receipts (order_id) VALUES ({n})"),
        ]
    worker = (
        line
        for name, start, took in sorted(tasks, key=lambda task: task[1])
        for line in (
            f"[{at(start)}: INFO/MainProcess] Task mail[{name}] received",
            f"[{at(start + took)}: INFO/ForkPoolWorker-1] Task mail[{name}] "
            f"succeeded in {took / 1000}s: None",
        )
    )
    server = (
        f"{at(time)} UTC [{pid}] LOG:  duration: 0.1 ms  statement: {text}"
        for time, pid, text in sorted(statements)
    )
    logs = [write(tmp_path / "celery.log", worker), write(tmp_path / "server.log", server)]
    return [(f.job_id, f.kind, f.certainty, f.entity) for f in analyze(logs).findings]


@pytest.mark.parametrize(("ending", "kind"), [("COMMIT", Kind.EARLY), ("ROLLBACK", Kind.PHANTOM)])
def test_a_job_that_read_under_an_open_write(tmp_path, ending, kind):
    request = [(980, 1, "BEGIN"), (990, 1, UPDATE.format(9)), (1050, 1, ending)]
    found = shop(tmp_path, [*request, (1008, 2, READ.format(9))])
    assert found == [("last", kind, Certainty.LIKELY, "order=9")]


def test_a_poll_during_a_legitimate_skip_is_no_race(tmp_path):
    request = [(980, 1, "BEGIN"), (990, 1, UPDATE.format(9)), (1050, 1, "COMMIT")]
    assert shop(tmp_path, [*request, (1009, 3, READ.format(9)), (1006, 2, READ.format(8))]) == []


@pytest.mark.parametrize("milliseconds", [-2000, -60, 25, 300])
def test_a_shifted_worker_clock_accuses_no_safe_job(tmp_path, milliseconds):
    case = SAMPLES / "pg_min_duration"

    def shifted(line):
        if not line.startswith("["):
            return line
        time = datetime.fromisoformat(line[1:24]) + timedelta(milliseconds=milliseconds)
        return f"[{time.isoformat(' ', 'milliseconds')}{line[24:]}"

    lines = map(shifted, (case / "celery.log").read_text().splitlines())
    assert score(case, [write(tmp_path / "celery.log", lines), case / "postgresql.log"]).wrong == []


def durations(count, median, spread, seed=0):
    chance = random.Random(seed)
    return [chance.lognormvariate(math.log(median), spread) for _ in range(count)]


def limit(microseconds):
    return fast_below(Counter(math.floor(math.log(each, 1.15)) for each in microseconds))


@pytest.mark.parametrize("count", [200, 5000, 100_000])
@pytest.mark.parametrize("spread", [0.1, 0.5, 1.2])
def test_a_smooth_spread_has_no_cluster(count, spread):
    assert [limit(durations(count, 50_000, spread, seed)) for seed in range(3)] == [None] * 3


def test_one_very_fast_job_in_a_hundred_is_a_cluster():
    fast, useful = durations(1000, 2000, 0.2), durations(99_000, 80_000, 0.4)
    assert max(fast) < limit(fast + useful) < sorted(useful)[10]


def test_a_few_slow_jobs_do_not_make_the_rest_too_fast():
    assert limit(durations(950, 20_000, 0.2) + durations(50, 900_000, 0.2)) is None
