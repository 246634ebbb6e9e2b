import re
import subprocess
import sys
from pathlib import Path

MANUAL = Path(__file__).parents[2] / "docs" / "scenarios.md"


def test_the_manuals_application_scenario(scratch, tmp_path):
    source = re.search(r"## A real application.*?```python\n(.*?)```", MANUAL.read_text(), re.S)[1]

    def run(text, *options):
        (script := tmp_path / "app.py").write_text(text)
        command = [sys.executable, "-m", "racekit", "run", script, "--dsn", scratch.conninfo]
        return subprocess.run([*command, *options], capture_output=True, text=True)

    bug = run(source)
    assert (bug.returncode, "--replay '1.app" in bug.stdout) == (1, True), bug.stderr
    fixed = run(source.replace("    send_receipt.send()", "send_receipt.send()"))
    assert (fixed.returncode, fixed.stdout) == (0, "The check holds in 1 schedule.\n"), fixed.stderr
