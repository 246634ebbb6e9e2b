"""Logs that hold both Rails' own lines and the recorder's."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from racekit.cli.commands import app


class RailsLog:
    def __init__(self, *, test=False):
        self.lines, self.test, self.numbers = [], test, {}

    def say(self, message, pid=7):
        time = f"2026-03-01T10:00:00.{len(self.lines) + 1:03}000"
        self.lines.append(f"I, [{time} #{pid}]  INFO -- : {message}")

    def record(self, event, pid=7, **fields):
        self.numbers[pid] = seq = self.numbers.get(pid, 0) + 1
        time = f"2026-03-01T10:00:00.{len(self.lines) + 1:03}000Z"
        head = {"racekit": 1, "event": event, "process": f"{pid}-a", "seq": seq, "time": time}
        self.say(json.dumps(head | {"host": "web", "actor": "thread-1"} | fields), pid)

    def rails_enqueues(self, number, pid=7, adapter="Sidekiq"):
        job = f"ReceiptJob (Job ID: {job_id(number)})"
        self.say(f"[ActiveJob] Enqueued {job} to {adapter}(default) with arguments: {number}", pid)

    def enqueue(self, number, function="pay", line=12, ending="commit", caller="a test"):
        """With no `ending`, it is outside any transaction."""
        inside = {"transaction": f"t{number}"} if ending else {}
        self.say("  TRANSACTION (0.1ms)  BEGIN")
        if ending:
            self.record("begin", site="app/models/order.rb:9", **inside)
            self.record("write", table="orders", **inside)
        self.record(
            "published",
            job="ReceiptJob",
            job_id=job_id(number),
            site=f"app/models/order.rb:{line}",
            function=f"app/models/order.rb::{function}",
            caller=caller,
            opened_by="app/models/order.rb::pay",
            **inside,
            **({"test": True} if self.test else {}),
        )
        self.rails_enqueues(number, adapter="Test" if self.test else "Sidekiq")
        if ending:
            self.record(ending, **inside)
        self.say("  TRANSACTION (0.1ms)  ROLLBACK")

    def analyze(self, *options):
        Path("rails.log").write_text("\n".join(self.lines) + "\n")
        return CliRunner().invoke(app, ["analyze", "rails.log", *options])

    def report(self, *options):
        result = self.analyze("--json", *options)
        return result.exit_code, json.loads(result.stdout)


def job_id(number):
    return f"00000000-0000-4000-8000-{number:012}"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_suite_gives_one_finding_for_each_site():
    log = RailsLog(test=True)
    log.enqueue(1)
    log.enqueue(2, ending="rollback", caller="app/api.rb::pay")
    log.enqueue(3, "ship", 30)
    log.enqueue(4, "mail", 40, ending=None)
    status, report = log.report()
    assert status == 1
    assert sorted((f["site"]["line"], f["kind"], f["enqueues"]) for f in report["findings"]) == [
        (12, "phantom", 2),
        (30, "latent", 1),
    ]
    assert {f["opened_at"]["line"] for f in report["findings"]} == {9}
    text = log.analyze().stdout
    assert "Enqueued at app/models/order.rb:12, 2 times" in text
    assert "2 new findings in 4 enqueues" in text
    assert "worker's log" not in text


def test_a_fixed_suite_is_clean_beside_rails_own_lines():
    log = RailsLog(test=True)
    log.enqueue(1, ending=None)
    log.rails_enqueues(2, adapter="Test")
    log.record("start", job="ReceiptJob", job_id=job_id(3))
    status, report = log.report()
    assert (status, report["summary"]["jobs"]) == (0, 1)


def test_the_baseline_survives_moved_lines_and_fails_a_new_path():
    before, after = RailsLog(test=True), RailsLog(test=True)
    before.enqueue(1)
    before.enqueue(2, "ship", 30)
    assert before.analyze("--update-baseline").exit_code == 0
    after.enqueue(1, line=15)
    status, report = after.report()
    assert (status, [f["status"] for f in report["findings"]]) == (0, ["baseline"])
    assert [entry["function"] for entry in report["baseline_gone"]] == ["app/models/order.rb::ship"]
    after.enqueue(2, line=15, caller="app/api.rb::pay")
    status, report = after.report()
    assert (status, [f["job_id"] for f in report["findings"]]) == (1, [job_id(2)])


def test_a_baseline_never_hides_what_happened_in_production():
    tests, production = RailsLog(test=True), RailsLog()
    for log in tests, production:
        log.enqueue(1)
    tests.analyze("--update-baseline")
    assert production.analyze().exit_code == 1
    assert "log of Rails tests" in str(production.analyze("--update-baseline").exception)


@pytest.mark.parametrize(("pid", "dropped", "status"), [(7, False, 0), (8, False, 3), (7, True, 3)])
def test_the_recorders_silence_clears_only_its_own_process(pid, dropped, status):
    log = RailsLog()
    log.record("setup", mode="unsafe")
    log.rails_enqueues(1, pid)
    log.record("safe", jobs=1)
    if dropped:
        log.record("dropped", total=1)
    seen, report = log.report()
    assert seen == status
    assert len(report["undecided_jobs"]) == (status == 3)


def test_an_enqueue_from_before_the_recorder_stays_undecided():
    log = RailsLog()
    log.rails_enqueues(1)
    log.record("safe", jobs=1)
    assert log.analyze().exit_code == 3


def test_the_recorders_lines_alone_get_advice_for_rails():
    log = RailsLog()
    log.enqueue(1)
    log.lines = [line.partition(" -- : ")[2] for line in log.lines if '"racekit"' in line]
    text = log.analyze().stdout
    assert "enqueue_after_transaction_commit" in text
    assert "Django" not in text


@pytest.mark.parametrize("test", [False, True])
def test_a_blind_spot_is_never_clean(test):
    log = RailsLog(test=test)
    log.enqueue(1, ending=None)
    assert log.analyze().exit_code == 0
    log.record("setup", problems=["Sequel is loaded"])
    result = log.analyze()
    assert result.exit_code == 3
    assert "Sequel is loaded" in result.stdout


def test_rails_coarse_lines_do_not_accuse_a_job_that_the_recorder_clears():
    log, job = RailsLog(), {"job": "ReceiptJob", "job_id": job_id(1)}
    row = {"entity": "order=1", "transaction": "t1"}
    tags = f"[ActiveJob] [ReceiptJob] [{job_id(1)}]"
    log.record("begin", transaction="t1")
    log.record("write", table="orders", **row)
    log.record("published", **job, **row)
    log.rails_enqueues(1)
    log.record("start", pid=8, **job)
    log.say(f"{tags} Performing ReceiptJob (Job ID: {job_id(1)}) from Sidekiq(default)", 8)
    log.record("commit", transaction="t1", took=10)
    log.say(f'{tags}   Order Load (2.9ms)  SELECT * FROM "orders" WHERE "orders"."id" = 1', 8)
    log.record("read", pid=8, entity="order=1", took=10, **job)
    log.record("finish", pid=8, outcome="done", **job)
    (finding,) = log.report()[1]["findings"]
    assert (finding["kind"], finding["at_risk"]) == ("latent", False)
    assert {line["line"] for line in finding["evidence"]}.isdisjoint({4, 6, 8})


def test_the_new_state_of_one_row_does_not_clear_an_early_read_of_another():
    log, job = RailsLog(), {"job": "ReceiptJob", "job_id": job_id(1)}
    log.record("begin", transaction="t1")
    log.record("write", table="users", entity="user=9", transaction="t1")
    log.record("write", table="orders", entity="order=5", state="status=paid", transaction="t1")
    log.record("published", entity="user=9", transaction="t1", **job)
    log.record("start", pid=8, **job)
    log.record("read", pid=8, entity="user=9", took=10, **job)
    log.record("commit", transaction="t1", took=10)
    log.record("observed", pid=8, entity="order=5", state="status=paid", **job)
    log.record("finish", pid=8, outcome="done", **job)
    (finding,) = log.report()[1]["findings"]
    assert (finding["kind"], finding["entity"], finding["at_risk"]) == ("early", "user=9", True)


def test_an_update_drops_no_entry_that_it_could_not_see():
    whole, blind = RailsLog(test=True), RailsLog(test=True)
    whole.enqueue(1)
    whole.analyze("--update-baseline")
    written = Path("racekit-baseline.json").read_text()
    assert "filters" in str(whole.analyze("--update-baseline", "--since", "2030-01-01").exception)
    blind.enqueue(1, ending=None)
    blind.record("setup", problems=["an event could not be recorded"])
    blind.analyze("--update-baseline")
    assert "ReceiptJob" in written
    assert Path("racekit-baseline.json").read_text() == written
