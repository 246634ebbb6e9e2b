"""The same plain stories, as each format that an application or the recorder writes tells them."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from racekit.logs import analyze
from tests.logs.histories import analyze_files, verdicts
from tests.logs.loaded import events

# Each story's kind, whether its effect was lost, and whether a retry rescued it.
STORIES = {
    "insert enqueue start raise commit": ("early", True, False),
    "insert enqueue start retry commit start done": ("early", False, True),
    "save enqueue start raise commit": ("early", True, False),
    "save enqueue start retry commit start new done": ("early", False, True),
    "save enqueue start skip commit start new done": ("early", False, True),
    "save enqueue start commit missing skip": ("early", True, False),
    "save enqueue start done commit": ("early", None, False),
    "save enqueue start commit done": ("latent", None, False),
    "save enqueue start commit new done": ("latent", False, False),
    "save enqueue start timeout commit start new done": ("latent", False, False),
    "insert enqueue start template commit": ("latent", None, False),
    "insert enqueue commit wait start raise": ("latent", None, False),
}
PLAIN = {
    "insert": "checkout inserted order=# transaction=open",
    "save": "checkout order=# status=paid transaction=open",
    "enqueue": "mail enqueued order=# job_id=# transaction=open",
    "commit": "checkout committed order=#",
    "start": "mail started job_id=#",
    "new": "mail observed job_id=# status=paid",
    "missing": "mail observed job_id=# status=missing",
    "skip": "mail skipped job_id=#",
    "done": "mail finished job_id=#",
    "raise": "mail raised job_id=# error=DoesNotExist",
    "retry": "mail retrying job_id=# error=NoResultFound",
    "timeout": "mail retrying job_id=# error=Timeout",
    "template": "mail raised job_id=# error=TemplateDoesNotExist",
}
LOGFMT = {
    "insert": "order_created order_id=# request_id=# in_transaction=true",
    "save": "order_saved order_id=# status=paid request_id=# in_transaction=true",
    "enqueue": "mail_enqueued order_id=# job_id=# request_id=# in_transaction=true",
    "commit": "checkout_committed request_id=#",
    "start": "job_started job_id=#",
    "new": "order_loaded order_id=# job_id=# status=paid",
    "missing": "order_not_found order_id=# job_id=#",
    "skip": "mail_skipped job_id=#",
    "done": "job_finished job_id=#",
    "raise": "job_discarded job_id=# error=DoesNotExist",
    "retry": "job_retrying job_id=# error=NoResultFound",
    "timeout": "job_retrying job_id=# error=Timeout",
    "template": "job_discarded job_id=# error=TemplateDoesNotExist",
}
REQUEST = {"process": "web #", "transaction": "t1", "entity": "order=#"}
JOB = {"process": "worker #", "job": "mail", "job_id": "#", "entity": "order=#"}
RECORDER = {
    "insert": REQUEST | {"event": "write", "state": "present"},
    "save": REQUEST | {"event": "write", "state": "status=paid"},
    "enqueue": JOB | REQUEST | {"event": "published"},
    "commit": REQUEST | {"event": "commit", "entity": None},
    "start": JOB | {"event": "start"},
    "new": JOB | {"event": "observed", "state": "status=paid"},
    "missing": JOB | {"event": "observed", "state": "missing"},
    "skip": JOB | {"event": "skip"},
    "done": JOB | {"event": "finish", "outcome": "done"},
    "raise": JOB | {"event": "finish", "outcome": "raised", "state": "missing"},
    "retry": JOB | {"event": "finish", "outcome": "retry", "state": "missing"},
    "timeout": JOB | {"event": "finish", "outcome": "retry"},
    "template": JOB | {"event": "finish", "outcome": "raised"},
}
FORMATS = {
    "plain": lambda time, step: f"{time} {PLAIN[step]}",
    "logfmt": lambda time, step: f"time={time} event={LOGFMT[step]}",
    "recorder": lambda time, step: json.dumps({"racekit": 1, "time": time} | RECORDER[step]),
}


def tell(stories, format_line):
    time = datetime(2026, 3, 1, microsecond=1, tzinfo=UTC)
    for number, story in enumerate(stories):
        for step in story.split():
            time += timedelta(seconds=60 if step == "wait" else 0.02)
            if step != "wait":
                yield format_line(time.isoformat(), step).replace("#", str(number))


@pytest.mark.parametrize("format_line", FORMATS.values(), ids=FORMATS)
def test_a_story_has_one_verdict_in_every_format(tmp_path, format_line):
    findings = analyze_files(tmp_path, list(tell(STORIES, format_line))).findings
    assert {
        list(STORIES)[int(found.job_id)]: (found.kind, found.effect_lost, found.evidence.rescued)
        for found in findings
    } == STORIES


def test_a_row_that_is_gone_long_after_a_safe_enqueue_is_only_a_suspect(tmp_path):
    stories = ["insert commit enqueue start raise", "insert commit enqueue wait start raise"]
    lines = [
        line.replace("transaction=open", "transaction=none") if "enqueued" in line else line
        for line in tell(stories, FORMATS["plain"])
    ]
    assert verdicts(analyze_files(tmp_path, lines)) == [
        ("stale", "likely", True),
        ("stale", "suspect", None),
    ]


def test_a_missing_template_is_no_missing_row_in_celerys_log(tmp_path):
    (tmp_path / "celery.log").write_text(
        "[2026-03-01 12:00:00,000: ERROR/ForkPoolWorker-1] Task shop.mail"
        "[aaaaaaaa-0000-4000-8000-000000000000] raised unexpected: TemplateDoesNotExist('a.html')\n"
    )
    analysis = analyze([tmp_path])
    assert (analysis.jobs, analysis.findings) == (1, [])


@pytest.mark.parametrize(
    ("statements", "kept"),
    [
        ("SAVEPOINT a; COMMIT; BEGIN; ROLLBACK", True),
        ("SAVEPOINT a; RELEASE SAVEPOINT a; ROLLBACK", True),
        ("SAVEPOINT a; ROLLBACK TO SAVEPOINT a", True),
        ("SAVEPOINT a; ROLLBACK", False),
        ("SAVEPOINT a; ROLLBACK TO SAVEP", False),
        ("SAVEPOINT a1; SAVEPOINT a; ROLLBACK TO SAVEPOINT a", False),
        ("DELETE FROM orders WHERE id = 12; SELECT * FROM orders WHERE id = 1 LIMIT 1", True),
        ("DELETE FROM orders WHERE id = 12; DELETE FROM orders WHERE id = 1 AND n = 21", True),
        ("DELETE FROM orders WHERE id = 12; DELETE FROM orders WHERE id = 1", False),
    ],
)
def test_an_unended_last_line_is_kept_unless_it_is_ambiguous(tmp_path, statements, kept):
    lines = [
        f"2026-03-01 12:00:0{second}.000 UTC [7] LOG:  statement: {statement}"
        for second, statement in enumerate(f"BEGIN; {statements}".split("; "))
    ]
    (tmp_path / "server.log").write_text("\n".join(lines))
    assert ((len(lines),) in events("line", tmp_path / "server.log")) == kept


def test_an_unended_last_line_may_end_in_its_key_by_chance(tmp_path):
    path = tmp_path / "app.log"
    path.write_text("mail started order=12\nmail started order=1 attempt=1")
    assert events("entity", path) == [("order=12",), ("order=1",)]
