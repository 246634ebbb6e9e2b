"""No job that may have been hit is cleared, and no advice asks for what the logs have."""

import csv
import io
import json
import re
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from benchmarks.accuracy import logs_of, score
from racekit.findings import ExitStatus
from racekit.logs import AnalysisOptions, analyze
from racekit.reports import analysis as report
from racekit.reports import analysis_advice, analysis_exports
from tests.logs.rails_histories import JOB_ID, REQUEST, rails_log

MODERN = Path(__file__).with_name("rails_modern")
RUN = "w start; w select; w done"
BETWEEN = "begin; update; commit; enqueue"
OLD_RAILS = "rails-7.1; begin; update; enqueue"


@pytest.fixture
def analyzed(tmp_path):
    def analyzed(lines):
        path = tmp_path / "production.log"
        path.write_text("\n".join(lines) + "\n")
        return analyze([path], AnalysisOptions(list_undecided=True))

    return analyzed


def verdicts(analysis):
    return [(one.kind, one.certainty, one.at_risk) for one in analysis.findings]


def advice(analysis):
    return "\n".join(
        line
        for remark in analysis_advice.remarks(analysis)
        for line in (remark.sentence, *remark.code)
    )


def recorded(event, time, seq, **fields):
    own = {"racekit": 1, "event": event, "process": "web", "seq": seq, "actor": "thread-1"}
    return json.dumps(own | {"time": f"2026-03-01T10:00:{time}Z", "job_id": JOB_ID} | fields)


@pytest.mark.parametrize(
    ("case", "timed"),
    [("rails72_debug", True), ("rails81_debug_stamped", True), ("rails80_debug", False)],
)
def test_every_raced_job_of_a_real_debug_log_is_at_risk(case, timed):
    result = score(MODERN / case, logs_of(MODERN / case))
    assert (result.wrong, result.strays, result.at_risk) == ([], [], 1)
    assert result.recall >= 0.95 or not timed


def test_a_real_application_that_defers_has_no_finding():
    assert analyze(logs_of(MODERN / "rails72_deferred")).findings == []


@pytest.mark.parametrize("adapter", ["Sidekiq", "SolidQueue"])
def test_an_enqueue_before_a_lazy_begin_is_early(analyzed, adapter):
    analysis = analyzed(rails_log(f"enqueue; {RUN}; begin; update; commit", adapter=adapter))
    assert verdicts(analysis) == [("early", "likely", True)]
    assert analysis.findings[0].entity == "order=7"


@pytest.mark.parametrize("ending", ["commit", "rollback"])
@pytest.mark.parametrize("tags", [REQUEST, ""])
def test_an_enqueue_before_a_lazy_begin_is_neither_clean_nor_sure(analyzed, ending, tags):
    analysis = analyzed(rails_log(f"enqueue; begin; update; {ending}; {RUN}", tags=tags))
    assert analysis.exit_status is ExitStatus.INCONCLUSIVE


@pytest.mark.parametrize(
    "history",
    [
        "enqueue; begin; audit; commit",
        f"{BETWEEN}; begin; audit; commit",
        f"{BETWEEN}; begin; insert; commit",
        f"{BETWEEN}; begin; audit; commit; begin; update",
        f"{BETWEEN}; begin; update; commit",
    ],
)
def test_a_later_transaction_that_the_job_is_not_for_is_no_race(analyzed, history):
    assert analyzed(rails_log(f"{history}; {RUN}")).exit_status is ExitStatus.NOTHING_FOUND


@pytest.mark.parametrize(
    "rest",
    [
        f"{RUN}; begin; update; commit",
        f"begin; update; {RUN}; commit",
        f"begin; update; rollback; completed; {RUN}",
        f"begin; update; {RUN}",
        "begin; update; commit",
    ],
)
def test_an_enqueue_between_two_writes_of_its_row_is_at_risk(analyzed, rest):
    analysis = analyzed(rails_log(f"{BETWEEN}; {rest}"))
    assert analysis.findings == []
    assert [(job.job_id, job.doubt) for job in analysis.undecided_jobs] == [
        (JOB_ID, "before-next-write")
    ]


@pytest.mark.parametrize(
    ("history", "undecided"),
    [
        (f"enqueue; {RUN}; begin; update; commit", {"before-next-write": 1}),
        ("enqueue; begin; audit; commit", {"before-next-write": 1}),
        (f"enqueue; {RUN}; begin; audit; commit", {}),
    ],
)
def test_a_job_with_no_logged_arguments_may_need_the_next_write(analyzed, history, undecided):
    lines = [line.partition(" with arguments")[0] for line in rails_log(history)]
    assert analyzed(lines).undecided == undecided


@pytest.mark.parametrize(
    ("history", "certainty"),
    [
        ("begin; enqueue; savepoint; update; rollback-to; commit", "likely"),
        ("begin; savepoint; update; rollback-to; enqueue; commit", "suspect"),
    ],
)
def test_a_savepoint_that_undoes_the_only_write_leaves_a_phantom(analyzed, history, certainty):
    assert verdicts(analyzed(rails_log(f"{history}; {RUN}"))) == [("phantom", certainty, True)]


@pytest.mark.parametrize("pids", [True, False])
@pytest.mark.parametrize("left_out", [r"#1\].*ms\)  ", "TRANSACTION"])
def test_only_the_enqueuers_own_log_shows_that_no_transaction_was_open(analyzed, left_out, pids):
    lines = rails_log(f"begin; update; enqueue; {RUN}; commit")
    kept = [line for line in lines if not re.search(left_out, line)]
    analysis = analyzed([line if pids else line.partition(" -- : ")[2] for line in kept])
    assert analysis.undecided == {"no-transactions": 1}


def own_log(*records):
    return [
        json.dumps({"time": f"2026-03-01T10:00:00.0{number}1Z", "event": event} | fields)
        for number, (event, fields) in enumerate(records)
    ]


CHECKOUT, JOB = {"request_id": "r1", "order_id": 7}, {"job_id": "j1"}


def test_another_requests_commit_clears_no_job(analyzed):
    lines = own_log(
        ("payment_committed", {"request_id": "r0"}),
        ("order_updated", CHECKOUT | {"status": "paid"}),
        ("receipt_enqueued", CHECKOUT | JOB),
        ("job_started", JOB),
    )
    assert [job.doubt for job in analyzed(lines).undecided_jobs] == ["no-transactions"]


def test_an_old_state_with_no_commit_in_the_log_is_early_and_not_stale(analyzed):
    lines = own_log(
        ("order_updated", CHECKOUT | {"status": "paid"}),
        ("receipt_enqueued", CHECKOUT | JOB),
        ("job_started", JOB),
        ("order_loaded", JOB | {"order_id": 7, "status": "pending"}),
        ("receipt_skipped", JOB),
    )
    assert verdicts(analyzed(lines)) == [("early", "likely", True)]


@pytest.mark.parametrize(
    ("written", "seen", "kind"),
    [
        ("paid", "OrderStatus.PAID", "latent"),
        ("<OrderStatus.PAID: 2>", "paid", "latent"),
        ("paid", "OrderStatus.PENDING", "early"),
        ("payment.done", "packing.done", "early"),
    ],
)
def test_an_enums_member_is_the_state_that_it_names(analyzed, written, seen, kind):
    inside = CHECKOUT | {"in_transaction": True}
    lines = own_log(
        ("order_updated", inside | {"status": written}),
        ("receipt_enqueued", inside | JOB),
        ("job_started", JOB),
        ("checkout_committed", CHECKOUT),
        ("order_loaded", JOB | {"order_id": 7, "status": seen}),
    )
    assert [one.kind for one in analyzed(lines).findings] == [kind]


def test_no_harm_needs_evidence(analyzed):
    cleared = analyzed(rails_log(f"{OLD_RAILS}; w start; commit; w select; w done"))
    unseen = analyzed(rails_log(f"{OLD_RAILS}; w start; commit; w done"))
    assert verdicts(cleared) == [("latent", "proven", False)]
    assert verdicts(unseen) == [("latent", "proven", True)]
    assert "No harm" in report.meaning(cleared.findings[0])
    assert "No harm" not in report.meaning(unseen.findings[0])
    assert report.headline(unseen).plain.endswith("none hit for certain, 1 may have been.")
    assert [row[3:] for row in report.totals(unseen.findings)] == [("1", "1", "unknown", "unknown")]
    assert unseen.findings[0].evidence.needs == "reads"


def test_an_undecided_job_stays_on_the_list(analyzed):
    analysis = analyzed(rails_log("enqueue; w start; w done; completed"))
    (row,) = csv.DictReader(io.StringIO(analysis_exports.as_csv([], analysis.undecided_jobs)))
    assert (row["job_id"], row["at_risk"], row["needs"]) == (JOB_ID, "true", "no-transactions")
    assert analyzed(rails_log("enqueue; completed; w start; w done")).undecided_jobs == []


def test_a_late_enqueue_line_is_no_clock_skew(analyzed):
    started = f'I, [2026-03-01T10:00:00.000001 #1]  INFO -- : {REQUEST}Started POST "/" for ::1'
    start, done, enqueue = rails_log("w start; w done; enqueue")
    analysis = analyzed([started, start, done, enqueue.replace(":00.03", ":00.63")])
    assert (analysis.jobs, analysis.notices) == (1, [])


def test_a_job_whose_start_is_not_logged_is_not_stale(analyzed):
    lines = rails_log("begin; insert; enqueue; commit; w select; w discard")
    stamped = [
        f"{datetime(2026, 3, 1) + timedelta(milliseconds=50 * number):%FT%T.%f}000Z "
        + line.partition(" -- : ")[2]
        for number, line in enumerate(lines)
    ]
    assert verdicts(analyzed(stamped)) == [("early", "likely", True)]


def test_the_recorders_line_outranks_the_frameworks(analyzed):
    enqueue, *rest = rails_log("enqueue; completed; w start; w done")
    analysis = analyzed([enqueue, recorded("published", "00.015", 1, job="ReceiptJob"), *rest])
    assert analysis.exit_status is ExitStatus.NOTHING_FOUND


def test_a_tests_own_rollback_makes_no_phantom(analyzed):
    analysis = analyzed(rails_log("begin; update; enqueue; rollback", adapter="Test"))
    assert (analysis.findings, analysis.undecided) == ([], {"test-log": 1})


def test_plain_sidekiq_gets_its_own_advice(analyzed):
    begin, insert, select, commit = rails_log("begin; insert; u select; commit")
    sidekiq = "2026-03-01T10:00:00.{}Z pid=2 tid=a class=ReceiptJob jid=0123456789abcdef01234567 {}"
    failure = (
        '2026-03-01T10:00:00.036Z pid=2 tid=a WARN: {"context":"Job raised exception","job":'
        '{"retry":1,"args":[7],"class":"ReceiptJob","jid":"0123456789abcdef01234567"}}'
    )
    start, fail = sidekiq.format("025", "INFO: start"), sidekiq.format("035", "INFO: fail")
    analysis = analyzed([begin, insert, start, select, fail, failure, commit])
    assert verdicts(analysis) == [("early", "suspect", True)]
    assert "transactional_push!" in advice(analysis)
    assert "enqueue_after_transaction_commit" not in advice(analysis)
    assert "log_level" not in advice(analysis)


def test_a_recorder_heard_only_in_the_worker_points_to_the_handler(analyzed):
    analysis = analyzed([recorded("start", "00.015", 1, job="send_receipt")])
    assert report.headline(analysis).plain.endswith("none hit for certain, 1 undecided.")
    assert "handler passes INFO" in advice(analysis)
    assert "racekit.record()" not in advice(analysis)
