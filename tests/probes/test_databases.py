"""Every database layer reports the same events for the same work, and reports each once."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from psycopg.conninfo import conninfo_to_dict

SCRIPT = Path(__file__).with_name("database_layers.py")
LAYERS = [
    ("psycopg", "sync"),
    ("psycopg", "async"),
    ("psycopg2", "sync"),
    ("asyncpg", "async"),
    ("sqlite3", "sync"),
    ("aiosqlite", "async"),
    ("django.db", "psycopg"),
    ("django.db", "sqlite3"),
    ("sqlalchemy", "psycopg"),
    ("sqlalchemy", "psycopg2"),
    ("sqlalchemy", "pysqlite"),
    ("sqlalchemy", "asyncpg"),
    ("sqlalchemy", "psycopg_async"),
    ("sqlalchemy", "aiosqlite"),
]
# A library's first row is run in both import orders.
FIRST_ROWS = dict(reversed(LAYERS))
ROWS = [(*row, False) for row in LAYERS] + [(*row, True) for row in FIRST_ROWS.items()]


@pytest.fixture(scope="module")
def params(server):
    with server.scratch() as scratch:
        yield conninfo_to_dict(scratch.conninfo)


def begun_first(events):
    """A driver that begins implicitly shows it only once the first statement has been sent."""
    return ["begin", "insert", *events[2:]] if events[:2] == ["insert", "begin"] else events


@pytest.mark.parametrize(("module", "variant", "import_first"), ROWS)
def test_layer_conforms(params, module, variant, import_first):
    request = {"module": module, "variant": variant, "import_first": import_first, "params": params}
    process = subprocess.run(
        [sys.executable, "-P", SCRIPT],
        input=json.dumps(request),
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert process.returncode == 0, process.stderr
    report = {case: begun_first(events) for case, events in json.loads(process.stdout).items()}

    insert = ["insert", "write orders"]

    # Some layers release the savepoint that they have rolled back to.
    undone = [event for event in report.pop("savepoint_rollback") if event != "release"]
    assert undone == ["begin", *insert, "savepoint", *insert, "rollback-to", "commit"]
    error_aborts = "sqlite" not in module + variant
    assert report == {
        "commit": ["begin", *insert, "commit"],
        "rollback": ["begin", *insert, "rollback"],
        "no_rows": ["begin", "commit"],
        "swallowed_error": ["begin", *insert, "rollback" if error_aborts else "commit"],
        "callback": ["begin", *insert, "commit", "callback", "0 open"],
        "problems": [],
        "removed": [],
    }
