import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

MANUAL = Path(__file__).parents[2] / "docs" / "scenarios.md"
BUG = re.search(r"## A real application.*?```python\n(.*?)```", MANUAL.read_text(), re.S)[1]
FIX = BUG.replace("    send_receipt.send()", "send_receipt.send()")


@pytest.fixture
def run(scratch, tmp_path):
    def run(source, *options):
        (tmp_path / "app.py").write_text(source)
        command = [sys.executable, "-m", "racekit", "run", "app.py", "--dsn", scratch.conninfo]
        done = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True)
        assert "Traceback" not in done.stderr
        done.words = " ".join((done.stdout + done.stderr).split())
        return done

    return run


def test_the_manuals_application_is_reported_as_a_scenario_is(run, tmp_path):
    bug = run(BUG, "--json", "--html", "run.html")
    found = json.loads(bug.stdout)
    assert (bug.returncode, found["anomalies"], found["exhausted"]) == (1, ["early"], True)
    worst = found["findings"][0]
    assert (worst["certainty"], worst["effect_lost"]) == ("likely", None)
    assert [m["text"] for m in found["timeline"] if m["culprit"]] == ["SELECT ... FROM orders"]
    assert "The check fails: AssertionError" in (tmp_path / "run.html").read_text()

    again = run(BUG, "--replay", worst["replay"], "--expect", "early")
    assert again.returncode == 0
    assert "enqueue app.py:20 send_receipt.send()" in again.words


def test_the_fixed_application_is_clean(run):
    fixed = run(FIX)
    assert (fixed.returncode, "1 distinct order: all clean" in fixed.words) == (0, True)


def test_two_requests_give_a_violation_or_a_duplicate(run):
    source = (Path(__file__).parent / "projects" / "double_click.py").read_text()
    for action, kind in (("top_up", "violation"), ("pay", "duplicate")):
        done = run(f"{source}\nACTION = {action!r}", "--json")
        assert (done.returncode, json.loads(done.stdout)["anomalies"]) == (1, [kind])
