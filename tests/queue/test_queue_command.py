import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from racekit import queue
from racekit.cli.commands import app


@pytest.fixture
def command(scratch, tmp_path):
    shutil.copy(Path(__file__).parent / "scripts" / "app.py", tmp_path)

    def run(*arguments, start=subprocess.run, **options):
        return start(
            [sys.executable, "-P", "-m", "racekit", "queue", *arguments],
            cwd=tmp_path,
            env=os.environ | {"RACEKIT_DSN": scratch.conninfo, "COLUMNS": "100"},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            **options,
        )

    return run


def test_from_install_to_requeue(command, scratch):
    def output(*arguments):
        environment = {"RACEKIT_DSN": scratch.conninfo, "COLUMNS": "100"}
        done = CliRunner().invoke(app, ["queue", *arguments], env=environment)
        assert done.exit_code == 0, done.exception
        return done.stdout

    refused = command("status")
    assert (refused.returncode, "racekit queue install" in refused.stderr) == (2, True)
    with scratch.connect(autocommit=True) as db:
        db.execute(output("install", "--sql"))
        assert "already at version 2" in output("install")
        queue.enqueue(db, "fail")
    assert command("work", "app:handlers", "--until-empty", "--max-failures", "1").returncode == 0
    assert "ValueError: [bold]no such order" in output("status")
    assert " \n" not in output("status")
    assert output("requeue", "1") == "Requeued: 1.\n"
    status = json.loads(output("status", "--json"))
    assert (status["queues"][0]["due"], status["dead"]) == (1, [])
    assert "no partition" in output("prune", "--keep", "90d")
    assert "cannot load app:nothing" in command("work", "app:nothing").stderr


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["work", "app:misnamed"], "'fail' must be a function"),
        (["relay", "app:no_argument"], "takes one argument"),
    ],
)
def test_a_worker_that_could_finish_no_job_does_not_start(command, table, arguments, complaint):
    refused = command(*arguments, "--until-empty")
    assert (refused.returncode, complaint in refused.stderr) == (2, True), refused.stderr


def test_sigterm_lets_the_job_in_hand_finish(command, table):
    queue.enqueue_many(table, "wait", [1, 2])
    with command("work", "app:handlers", start=subprocess.Popen, stdin=subprocess.PIPE) as worker:
        assert worker.stdout.readline() == "started\n"
        worker.terminate()
        worker.communicate("go on\n")
    assert worker.returncode == 0
    assert table.column("SELECT payload FROM racekit_history") == [1]


def test_the_time_limit_stops_a_job_that_waits_forever(command, table):
    queue.enqueue(table, "wait")
    arguments = "work", "app:handlers", "--until-empty", "--max-failures=1", "--time-limit=200ms"
    with command(*arguments, start=subprocess.Popen, stdin=subprocess.PIPE) as worker:
        assert worker.wait() == 0
    assert "time limit of 0.2 s" in table.column("SELECT error FROM racekit_dead_jobs")[0]
