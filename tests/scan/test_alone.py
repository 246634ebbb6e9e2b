"""The scan in an environment that has nothing else, as after `pip install --no-deps`."""

import os
import subprocess
import sys
from pathlib import Path

from uv import find_uv_bin

from tests.scan.commands import Shop

CHECKOUT = Path(__file__).parents[2]


def test_the_scan_needs_no_dependency_and_other_commands_say_what_they_need(tmp_path):
    uv, venv, shop = find_uv_bin(), tmp_path / "venv", Shop(tmp_path / "project")
    subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, venv], check=True)
    install = [uv, "pip", "install", "--quiet", "--python", venv, "--no-deps"]
    subprocess.run([*install, "--refresh-package", "racekit", CHECKOUT], check=True)

    def racekit(arguments, status):
        done = subprocess.run(
            [venv / "bin" / "racekit", *arguments.split()],
            cwd=shop.root,
            env=os.environ | {"PYTHONPATH": ""},
            capture_output=True,
            text=True,
        )
        assert (done.returncode, "Traceback" in done.stderr) == (status, False), done.stderr
        return done.stdout + done.stderr

    assert "shop/mail.py:5" in racekit("scan --html out.html --sarif out.sarif", 1)
    assert "send_receipt" in shop.read("out.html")
    assert "Fixed 1 finding" in racekit("scan --fix", 0)
    assert "  scan  " in racekit("--help", 0)
    assert racekit("--version", 0).startswith("racekit 0")
    assert "without --no-deps" in racekit("run checkout", 2)
