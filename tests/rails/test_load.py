"""The example under concurrent load, against what it noted of its jobs apart from the log."""

import runpy

import pytest

from tests.rails.ruby import EXAMPLE, analyze, recorded, with_recorder
from tests.redis_server import needs_redis_program

pytestmark = needs_redis_program
running = runpy.run_path(str(EXAMPLE / "races" / "shop.py"))["running"]
# A quarter of the checkouts wait for their job, so that some race for certain. The rest run free.
PURCHASES = [True, False, False, False] * 50


@pytest.mark.parametrize("queue", ["sidekiq", "active_job"])
def test_every_race_is_found_and_no_safe_job_is_accused(queue, scratch, tmp_path):
    with_recorder(EXAMPLE, tmp_path)
    with running(scratch.conninfo, tmp_path, SHOP_JOBS=queue) as shop:
        jobs = shop.serve(PURCHASES)
    status, found = analyze("log/production.log", folder=tmp_path)
    findings = {finding["job_id"]: finding for finding in found["findings"]}
    raced = {job["job_id"]: f"order={job['order_id']}" for job in jobs if job["early"]}

    assert (status, found["summary"]["jobs"], found["summary"]["undecided"]) == (1, len(jobs), {})
    assert findings.keys() == {job["job_id"] for job in jobs if job["task"] == "receipt"}
    assert len(raced) >= sum(PURCHASES)
    assert all(findings[job_id]["at_risk"] for job_id in raced)
    early = {job_id: one for job_id, one in findings.items() if one["kind"] == "early"}
    assert early.keys() <= raced.keys()
    proven = [
        job_id
        for job_id, one in early.items()
        if (one["certainty"], one["entity"]) == ("proven", raced[job_id])
    ]
    assert len(proven) >= 0.95 * len(raced)

    lines = recorded((tmp_path / "log" / "production.log").read_text())
    for process in {line["process"] for line in lines}:
        numbers = sorted(line["seq"] for line in lines if line["process"] == process)
        assert numbers == list(range(1, len(numbers) + 1))
