import json
import subprocess
import sys
from pathlib import Path

import pytest

SOURCE = (Path(__file__).parent / "projects" / "two_accounts.py").read_text()


@pytest.fixture
def run(scratch, tmp_path):
    def run(settings=""):
        (tmp_path / "app.py").write_text(f"{SOURCE}\n{settings}")
        command = [sys.executable, "-m", "racekit", "run", "app.py", "--dsn", scratch.conninfo]
        done = subprocess.run([*command, "--json"], cwd=tmp_path, capture_output=True, text=True)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    return run


def test_jobs_on_rows_of_their_own_have_one_order(run):
    found = run()
    assert (found["schedules"], found["exhausted"], found["anomalies"]) == (1, True, [])


def test_jobs_on_one_row_lose_an_update(run):
    assert run("PAIRS = [(1, 1), (1, 1)]")["anomalies"] == ["violation"]


def test_a_snapshot_keeps_rows_from_being_told_apart(run):
    found = run("PAIRS = [(1, 1), (2, 2)]\nLEVEL = 'REPEATABLE READ'")
    assert found["schedules"] > 1
