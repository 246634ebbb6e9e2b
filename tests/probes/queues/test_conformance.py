"""Every queue library against the same expectations. A row exists where its library does."""

import functools
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from importlib import metadata
from importlib.util import find_spec

import pytest
import redis

# On one worker, each rig runs once.
pytestmark = pytest.mark.xdist_group("queues")


@dataclass(frozen=True)
class Row:
    rig: str
    library: str
    needs: str
    mode: str = "worker"
    attempts: tuple[int, ...] = (1, 2)
    """Those of the job that fails."""
    stored_by: str | None = None
    knows_function: bool = True


def version(distribution):
    try:
        return int(metadata.version(distribution).partition(".")[0])
    except metadata.PackageNotFoundError:
        return 0


TASKS = "django" if version("django") >= 6 else "django_tasks"
ALL_ROWS = [
    Row("on_celery", "Celery", "celery"),
    Row("on_celery", "Celery", "celery", "inline"),
    # RQ does not count the retries of a job that raised.
    Row("on_rq", "RQ", "rq", attempts=(1, 1)),
    Row("on_rq", "RQ", "rq", "inline", (1,)),
    Row("on_django_rq", "RQ", "django_rq", attempts=(1,)),
    Row("on_django_q", "django-q2", "django_q", attempts=(1,)),
    Row("on_django_q", "django-q2", "django_q", "table", (1,), "write"),
    Row("on_dramatiq", "Dramatiq", "dramatiq"),
    Row("on_huey", "Huey", "huey"),
    Row("on_huey", "Huey", "huey", "inline"),
    Row("on_arq", "arq", "arq", knows_function=False),
    Row("on_taskiq", "Taskiq", "taskiq"),
    Row("on_taskiq", "Taskiq", "taskiq", "inline", (1,)),
    Row("on_django_tasks", "django.tasks", TASKS, "inline", (1,), "write"),
    Row("on_django_tasks", "django.tasks", "django_tasks_db", "worker", (1,), "write"),
    Row("on_procrastinate", "Procrastinate", "procrastinate", stored_by="statement"),
    Row("on_pgqueuer", "PgQueuer", "pgqueuer", "worker", (1,), "statement", knows_function=False),
]
ROWS = [row for row in ALL_ROWS if find_spec(row.needs)]
each_row = pytest.mark.parametrize("row", ROWS, ids=lambda row: f"{row.rig}-{row.mode}")


@pytest.fixture(scope="module")
def report_of(server, redis_url, tmp_path_factory, pytestconfig):
    @functools.cache
    def exercise(row, order="probes-first"):
        output = tmp_path_factory.mktemp("rig") / "report.json"
        with redis.Redis.from_url(redis_url) as client:
            client.flushall()
        arguments = [row.rig, order, str(1 + len(row.attempts)), str(output)]
        with server.scratch() as scratch:
            rig = {"RIG_REDIS_URL": redis_url, "RIG_CONNINFO": scratch.conninfo}
            done = subprocess.run(
                [sys.executable, "-m", "tests.probes.queues.exercise", *arguments],
                env={**os.environ, **rig, "RIG_MODE": row.mode},
                cwd=pytestconfig.rootpath,
                capture_output=True,
                text=True,
                timeout=180,
            )
        assert done.returncode == 0, done.stderr
        return json.loads(output.read_text())

    return exercise


@each_row
def test_each_enqueue_is_one_publication_and_a_retry_is_none(row, report_of):
    report = report_of(row)
    assert [sent["values"] for sent in report["sent"]] == [["good"], ["bad"]]
    assert all("send" in callers for callers in report["callers"])
    assert report["problems"] == report["blind_spots"] == report["after_removal"] == []
    for sent in report["sent"]:
        assert (sent["library"], sent["stored_by"]) == (row.library, row.stored_by)
        assert sent["job"].endswith("receipt")
        assert sent["job_id"] and sent["has_result"]
        assert sent["has_function"] == row.knows_function
        assert sent["stand_in"] == (row.library == "django.tasks" and row.mode == "inline")
        assert not (sent["delayed"] or sent["mocked"] or sent["parts"])
    assert [(sent["values"], sent["delayed"]) for sent in report["later"]] == [(["later"], True)]


@each_row
def test_each_run_is_a_unit_with_its_id_attempt_and_error(row, report_of):
    report = report_of(row)
    good, bad = ([r for r in report["runs"] if r["job_id"] == s["job_id"]] for s in report["sent"])
    assert [(run["attempt"], run["error"], run["values"]) for run in good] == [(1, None, ["good"])]
    assert tuple(sorted(run["attempt"] for run in bad)) == row.attempts
    assert all(run["error"] for run in bad)
    assert "ValueError" in [run["error"] for run in bad]
    assert {run["job"] for run in report["runs"]} == {report["sent"][0]["job"]}
    assert [kind for _, kind in report["bodies"]] == ["job"] * len(report["runs"])


@each_row
def test_a_mock_hides_nothing(row, report_of):
    report = report_of(row)
    [mocked] = report["mocked"]
    assert (mocked["job"], mocked["values"]) == (report["sent"][0]["job"], ["mocked"])
    assert mocked["mocked"] and report["mock_calls"] == 1
    if row.stored_by and row.mode != "inline":
        assert mocked["uses_django"] is row.library.startswith("django")


def rows_of(*libraries):
    rows = [row for row in ROWS if row.library in libraries]
    return pytest.mark.parametrize("row", rows, ids=lambda row: f"{row.rig}-{row.mode}")


@rows_of("django.tasks")
def test_a_call_of_the_backend_is_one_publication(row, report_of):
    [sent] = report_of(row)["send_directly"]
    assert (sent["values"], sent["stored_by"]) == (["again"], "write") and sent["job_id"]


@rows_of("arq", "PgQueuer")
def test_a_repeat_that_the_queue_declines_is_withheld(row, report_of):
    assert [sent["withheld"] for sent in report_of(row)["send_twice"]] == [False, True]


@pytest.mark.parametrize(
    "row",
    # Those whose classes, signals or decorators could have been captured before the probe came.
    [row for row in ROWS if row.mode == "inline" or row.library in ("Dramatiq", "arq")],
    ids=lambda row: row.rig,
)
def test_the_library_may_be_imported_first(row, report_of):
    report = report_of(row, "library-first")
    assert [sent["values"] for sent in report["sent"]] == [["good"], ["bad"]]
    assert len(report["runs"]) == 1 + len(row.attempts)


if version("django-rq") >= 4:

    def test_django_rq_publishes_at_the_commit_and_its_mock_never_does(report_of):
        report = report_of(next(row for row in ROWS if row.rig == "on_django_rq"))
        assert report["before_commit"] == []
        assert [sent["values"] for sent in report["after_commit"]] == [["deferred"]]
