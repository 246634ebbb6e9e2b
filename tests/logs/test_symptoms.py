"""Logs that show a job's error and nothing of its transaction."""

import pytest

from racekit.logs import analyze
from tests.logs.loaded import RECORDED, events, write

MISSING = "desk.models.Ticket.DoesNotExist: Ticket matching query does not exist."
NONE = "AttributeError: 'NoneType' object has no attribute 'id'"


def traceback(error, caller="celery/app/trace.py"):
    return [
        "Traceback (most recent call last):",
        f'  File "/srv/lib/{caller}", line 453, in run',
        '  File "/srv/desk/tasks.py", line 21, in notify',
        "    ticket = load(pk)",
        error,
    ]


def celery(process, message, level="INFO"):
    return f"[2026-05-04 10:13:07,131: {level}/{process}] {message}"


def suspects(*logs):
    findings = analyze(logs).findings
    assert {found.certainty for found in findings} <= {"suspect"}
    return [(found.job, found.job_id, found.entity) for found in findings]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (traceback(MISSING), [("notify", None, None)]),
        (traceback(NONE, "dramatiq/worker.py"), [("notify", None, None)]),
        (
            [
                *traceback(MISSING),
                *("", "During handling of the above exception, another exception occurred:", ""),
                *traceback(NONE),
            ],
            [("notify", None, None)],
        ),
        (
            [
                "ActiveRecord::RecordNotFound: Couldn't find Paper with 'id'=7",
                '  File "/srv/app/jobs/mint_job.rb", line 6, in perform',
            ],
            [("MintJob", None, "paper=7")],
        ),
        (
            [
                "Sucker Punch job error for class: 'PingJob' args: [{:id=>31}]",
                "ActiveRecord::RecordNotFound Couldn't find Note with 'id'=31",
            ],
            [("PingJob", None, "note=31")],
        ),
        (traceback(MISSING, "django/core/handlers/base.py"), []),
        (traceback("django.template.TemplateDoesNotExist: mail.html"), []),
        (
            [
                "ActiveRecord::RecordNotFound: Couldn't find Paper with 'id'=7",
                '  File "/srv/app/controllers/papers_controller.rb", line 6, in show',
            ],
            [],
        ),
    ],
)
def test_a_bare_error_is_a_suspect_only_if_a_job_raised_it(tmp_path, lines, expected):
    assert suspects(write(tmp_path / "errors.log", lines)) == expected


@pytest.mark.parametrize(
    ("said", "jobs"),
    [
        (["notify[b]: Could not handle it", *traceback(MISSING)], ["b"]),
        (["Could not handle it", *traceback(NONE)], ["b"]),
        (["Ticket 907 not found"], ["b"]),
        (["Could not handle it", *traceback("TimeoutError: mail server")], []),
        (["Template not found"], []),
    ],
)
def test_an_error_that_the_job_logs_and_survives(tmp_path, said, jobs):
    lines = [
        celery("MainProcess", "Task notify[a] received"),
        celery("MainProcess", "Task notify[b] received"),
        celery("ForkPoolWorker-2", said[0], "ERROR"),
        *said[1:],
        celery("ForkPoolWorker-1", "Task notify[a] succeeded in 0.2s: None"),
        celery("ForkPoolWorker-2", "Task notify[b] succeeded in 0.2s: None"),
    ]
    assert [job_id for _, job_id, _ in suspects(write(tmp_path / "celery.log", lines))] == jobs


def test_a_tasks_own_line_is_enough(tmp_path):
    lines = [celery("Worker-1", "notify[a]: Could not handle it", "ERROR"), *traceback(MISSING)]
    assert suspects(write(tmp_path / "celery.log", lines)) == [("notify", "a", None)]


def test_an_own_failure_line_under_compose_and_supervisor(tmp_path):
    lines = [
        celery("MainProcess", "Task notify[a] received"),
        celery("212", "Job crashed", "ERROR"),
        *traceback(MISSING),
    ]
    log = write(tmp_path / "all.log", (f"desk_1   | mail stderr | {line}" for line in lines))
    assert suspects(log) == [("notify", "a", None)]


def test_an_attribute_error_on_none_is_marked_as_a_guess(tmp_path):
    raised = f"Task notify[a] raised unexpected: {AttributeError(NONE[16:])!r}"
    log = write(tmp_path / "celery.log", [celery("ForkPoolWorker-1", raised, "ERROR")])
    assert suspects(log) == [("notify", "a", None)]
    assert events("state, inferred", log) == [("missing", True)]


def test_every_ending_in_a_real_celery_log():
    assert {job_id for _, job_id, _ in suspects(RECORDED / "celery-endings.log")} == {
        f"id-{name}"
        for name in ("missing", "expected", "rejected", "autoretry", "shadow", "custom order 7")
    }


def test_every_ending_in_a_real_rq_log():
    log = RECORDED / "rq-endings.log"
    assert [job for job, _, _ in suspects(log)] == ["jobs.missing"] * 5
    assert events("job_id", log).count(("receipt-9",)) == 2
    assert len({job for job, outcome in events("job_id, outcome", log) if outcome}) == 8


@pytest.mark.parametrize(
    ("name", "jobs", "job", "entity", "last"),
    [
        ("dramatiq.log", 2, "send_receipt", "id=2", "raised"),
        ("dramatiq-debug.log", 3, "send_receipt", "id=2", "raised"),
        ("huey.log", 3, "__main__.send_receipt", None, "failed"),
    ],
)
def test_real_logs_of_dramatiq_and_huey(name, jobs, job, entity, last):
    """Of three jobs one succeeds, one times out twice, and one twice misses its row."""
    log = RECORDED / name
    ((found, job_id, row),) = suspects(log)
    assert (analyze([log]).jobs, found, row) == (jobs, job, entity)
    ends = [end for each, end in events("job_id, outcome", log) if each == job_id and end]
    assert ends == ["retry", last]


@pytest.mark.parametrize("head", [[], [celery("Worker-1", "notify[a]: It failed", "ERROR")]])
def test_one_error_among_thousands_of_other_lines(tmp_path, head):
    noise = [f"2026-05-04 10:00:00 request {number} served" for number in range(5001)]
    log = write(tmp_path / "all.log", [*noise, *head, *traceback(MISSING), *noise])
    assert suspects(log) == [("notify", "a" if head else None, None)]
