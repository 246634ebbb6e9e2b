import subprocess
import sys
from pathlib import Path

import pytest

LAYERS = ["psycopg", "psycopg async", "psycopg2", "asyncpg", "django"]
LAYERS += [f"sqlalchemy {api}{way}" for api in ("core", "session") for way in ("", " async")]


@pytest.mark.parametrize("layer", LAYERS)
def test_a_callback_runs_exactly_when_its_write_is_visible(scratch, layer):
    script = Path(__file__).with_name("layers.py")
    command = [sys.executable, "-P", script, layer, scratch.conninfo]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
