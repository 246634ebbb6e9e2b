"""Django on PostgreSQL, a prefork Celery worker and Redis, under concurrent load."""

import json
import os
import signal
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest

from racekit.logs import analyze
from tests.environments import environment_for
from tests.redis_server import running_redis

ROOT = Path(__file__).parent / "projects" / "recorded_shop"


@contextmanager
def running_worker(environment, shift):
    command = [sys.executable, "worker.py", str(shift)]
    with subprocess.Popen(command, cwd=ROOT, env=environment, start_new_session=True) as worker:
        try:
            yield
        finally:
            os.killpg(worker.pid, signal.SIGKILL)


@pytest.fixture
def run_load(scratch, tmp_path):
    def run(rounds, shift=0, mode="all"):
        web, worker = tmp_path / "web.log", tmp_path / "worker.log"
        with running_redis() as redis_url:
            environment = environment_for(scratch) | {
                "DJANGO_SETTINGS_MODULE": "receipts.settings",
                "REDIS_URL": redis_url,
                "RECORDER_MODE": mode,
            }
            with running_worker(environment | {"LOG": str(worker)}, shift):
                output = subprocess.check_output(
                    [sys.executable, "load.py", str(rounds)],
                    cwd=ROOT,
                    env=environment | {"LOG": str(web)},
                    timeout=120,
                )
        return json.loads(output), web, worker

    return run


def events_in(log):
    return [json.loads(line[line.index("{") :]) for line in log.read_text().splitlines()]


def true_kind(job):
    if job["is"] == "undone":
        return "phantom"
    return "early" if job["saw"] == "pending" else "latent"


@pytest.mark.parametrize("shift", [0, 2, -2])
def test_every_unsafe_job_is_found_and_nothing_else(run_load, shift):
    truth, web, worker = run_load(rounds=6, shift=shift)
    analysis = analyze([web, worker])

    unsafe = {job_id: job for job_id, job in truth.items() if job["is"] != "safe"}
    assert {f.job_id: (f.kind, f.entity) for f in analysis.findings} == {
        job_id: (true_kind(job), f"order={job['order']}") for job_id, job in unsafe.items()
    }
    assert {f.certainty for f in analysis.findings} <= (
        {"proven", "likely"} if shift else {"proven"}
    )
    assert sum(true_kind(job) == "early" for job in unsafe.values()) >= 6
    assert (analysis.jobs, analysis.undecided) == (len(truth), {})
    assert analysis.lines_understood == analysis.lines

    for example in analysis.examples:
        timeline = "\n".join(moment.text for moment in example.moments)
        assert "begin at receipts/views.py:" in timeline
        assert ", by the decorator on " in timeline or ", by a transaction block in " in timeline
        assert "send_receipt at receipts/views.py:" in timeline

    assert "private@example.com" not in web.read_text() + worker.read_text()
    setups = [event for event in events_in(worker) if event["event"] == "setup"]
    assert len({setup["process"] for setup in setups}) == len(setups) == 2
    assert {"django", "celery", "psycopg"} <= set(setups[0]["versions"])
    assert setups[0]["deferral"]["DATABASES.default.ATOMIC_REQUESTS"] is False


def test_a_bare_recorder_names_exactly_the_rows_that_were_hit(run_load):
    truth, web, worker = run_load(rounds=6, mode="bare")
    findings = analyze([web, worker]).findings

    unsafe = {job_id: job for job_id, job in truth.items() if job["is"] != "safe"}
    hit = {job_id for job_id, job in unsafe.items() if true_kind(job) == "early"}
    assert {finding.job_id for finding in findings} == set(unsafe)
    early = [finding for finding in findings if finding.kind == "early"]
    assert {(f.job_id, f.entity, f.effect_lost) for f in early} == {
        (job_id, f"order={truth[job_id]['order']}", True) for job_id in hit
    }
    # Only a read that overlaps the COMMIT itself leaves doubt, and these paths wait for their job.
    assert {f.certainty for f in early if truth[f.job_id]["path"] == "job_wins"} == {"proven"}
    assert "private@example.com" not in web.read_text() + worker.read_text()


def test_the_unsafe_mode_logs_a_few_and_counts_the_rest(run_load):
    truth, web, worker = run_load(rounds=3, mode="unsafe")
    findings = analyze([web]).findings

    events = events_in(web)
    assert len(findings) == Counter(event["event"] for event in events)["published"] == 10
    for finding in findings:
        expected = {"exposed": "latent", "undone": "phantom"}[truth[finding.job_id]["is"]]
        assert (finding.kind, finding.certainty) == (expected, "proven")
    unsafe = sum(job["is"] != "safe" for job in truth.values())
    assert max(event.get("total", 0) for event in events) == unsafe - 10
    assert worker.read_text() == ""
