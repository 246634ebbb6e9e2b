import json
import os
import subprocess
import sys

import pytest


@pytest.fixture
def racekit(scratch, tmp_path):
    """Runs the command as a user would, on the test server."""

    def run(*arguments, stdin="", **environment):
        done = subprocess.run(
            [sys.executable, "-m", "racekit", *map(str, arguments)],
            cwd=tmp_path,
            env=os.environ | {"RACEKIT_DSN": scratch.conninfo, "COLUMNS": "80"} | environment,
            input=stdin,
            capture_output=True,
            text=True,
        )
        assert "Traceback" not in done.stderr, done.stderr
        done.words = " ".join((done.stdout + done.stderr).split())
        done.json = json.loads(done.stdout) if "--json" in arguments and done.stdout else None
        return done

    return run
