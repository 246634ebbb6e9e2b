"""Runs the guard, with proofs, on a small SQLAlchemy project. As a script: REPORT.html."""

import json
import os
import subprocess
import sys
from pathlib import Path

from psycopg.conninfo import conninfo_to_dict

from racekit.postgres.sources import open_server

PROJECT = Path(__file__).parents[1] / "prove" / "projects" / "alchemy_shop"


def write_guard_report(scratch, report):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-p", "no:django"]
    command += ["tests/test_shop.py::test_pay", "--racekit-prove", "--racekit-mode=report"]
    inherited = {name: text for name, text in os.environ.items() if not name.startswith("PYTEST_")}
    database = json.dumps([conninfo_to_dict(scratch.conninfo), {}])
    subprocess.run(
        [*command, f"--racekit-html={Path(report).resolve()}"],
        cwd=PROJECT,
        env=inherited | {"SHOP_DATABASE": database},
        check=True,
    )


if __name__ == "__main__":
    with open_server() as server, server.scratch() as scratch:
        write_guard_report(scratch, sys.argv[1])
