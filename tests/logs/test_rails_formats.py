"""Real logs of Rails 7.2 and 8, in the forms that loggers and collectors give them."""

import json
from datetime import UTC, datetime

from racekit.logs import analyze
from tests.logs.histories import analyze_files
from tests.logs.loaded import RECORDED, events, write
from tests.logs.rails_histories import rails_log


def summary(*names):
    analysis = analyze([RECORDED / name for name in names])
    assert (analysis.jobs, analysis.lines_understood) == (1, analysis.lines)
    return [(found.kind, found.job, found.entity) for found in analysis.findings]


def test_rsyslog_with_no_colon_after_the_pid():
    assert summary("rsyslog.log") == [("early", "BookCourierJob", "shipment=52034")]


def test_semantic_logger():
    found = summary("semantic-web.log", "semantic-sidekiq.log")
    assert found == [("early", "BookCourierJob", "shipment=52011")]


def test_semantic_logger_of_a_plain_sidekiq_job_that_failed(tmp_path):
    common = {"timestamp": "2026-03-01T10:00:00.1Z", "level_index": 2, "pid": 1, "name": "MailJob"}
    cause = {"name": "ActiveRecord::RecordNotFound", "message": "Couldn't find User with 'id'=4"}
    error = {"name": "Sidekiq::JobRetry::Handled", "message": "", "cause": cause}
    records = [
        {"named_tags": {"jid": "a1"}, "message": "Start #perform"},
        {"named_tags": {"jid": "b2"}, "message": "Start #perform"},
        {"named_tags": {"jid": "a1"}, "message": "Completed #perform", "exception": error},
        {"named_tags": {"jid": "b2"}, "message": "Completed #perform"},
    ]
    log = write(tmp_path / "sidekiq.log", (json.dumps(common | record) for record in records))
    found = [(f.job_id, f.certainty, f.entity) for f in analyze([log]).findings]
    assert found == [("a1", "suspect", "user=4")]


def test_an_untimed_line_lies_between_the_two_of_sidekiqs_around_it():
    reads = events("kind, stamp, stamp + resolution", RECORDED / "rails8-sidekiq.log")
    first, last = next(bounds for kind, *bounds in reads if kind == "read")
    times = [f"{datetime.fromtimestamp(each / 1e6, UTC):%T.%f}" for each in (first, last)]
    assert times == ["12:11:39.243000", "12:11:39.327000"]


def test_a_borrowed_time_proves_no_read_that_may_have_come_after_the_commit(tmp_path):
    head = "2026-03-01T10:00:0{}Z pid=2 tid=x class=ReceiptJob jid=a1b2 INFO: {}"
    worker = [line.partition(" -- : ")[2] for line in rails_log("w start; w select; w done")]
    worker = [head.format("0.035", "start"), *worker, head.format("9.000", "done")]
    web = rails_log("begin; update; enqueue; audit; audit; audit; commit")
    findings = analyze_files(tmp_path, web, worker).findings
    assert ("early", "proven") not in [(found.kind, found.certainty) for found in findings]


def test_a_finding_is_dated_by_the_lines_that_have_times():
    findings = analyze([RECORDED / "rails8-web.log", RECORDED / "rails8-sidekiq.log"]).findings
    assert [f"{found.evidence.time:%F %T}" for found in findings] == [
        "2026-12-31 12:11:37",
        "2026-12-31 12:11:41",
    ]
