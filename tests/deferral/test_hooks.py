"""What is built on after_commit. Each case has a process, since install() lasts for its life."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parent / "scripts"


def cases_in(pattern):
    return [
        (script.name, case)
        for script in sorted(SCRIPTS.glob(pattern))
        for case in re.findall(r"^def (\w+)", script.read_text(), re.MULTILINE)
    ]


@pytest.mark.parametrize(
    ("script", "case"), cases_in("hooks_on_*.py") + cases_in("deferred_clients.py")
)
def test_case(script, case, scratch, redis_url, tmp_path):
    command = [sys.executable, SCRIPTS / script, case, scratch.conninfo, redis_url, scratch.name]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
