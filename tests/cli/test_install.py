import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[2]


@pytest.mark.parametrize("source", ["sdist", "git"])
def test_an_install_outside_the_checkout_runs(source, scratch, tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    requirement = f"git+{PROJECT.as_uri()}"
    if source == "sdist":
        # This makes the sdist, and then the wheel from it.
        subprocess.run([sys.executable, "-m", "uv", "build", "-qo", tmp_path, PROJECT], check=True)
        (requirement,) = tmp_path.glob("*.whl")
    site = tmp_path / "site"
    subprocess.run([*pip, "install", "--no-deps", "--target", site, requirement], check=True)

    def run(*command):
        environment = os.environ | {"PYTHONPATH": str(site), "RACEKIT_DSN": scratch.conninfo}
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True).stdout

    assert str(site).encode() in run(sys.executable, "-c", "import racekit; print(racekit)")
    racekit = site / "bin" / "racekit"
    run(racekit, "new", "mine.py")
    for scenario in "checkout", "mine.py":
        found = json.loads(run(racekit, "run", scenario, "--trace", "trace.jsonl", "--json"))
        assert found["anomalies"] == ["early"]
    assert json.loads(run(racekit, "analyze", "trace.jsonl", "--json"))["findings"]
    run(racekit, "matrix", "--strategy", "direct", "--fault", "none", "--html", "matrix.html")
    assert "early" in (tmp_path / "matrix.html").read_text()
