"""On every database layer: no job is lost, sent early or sent twice."""

import json
import os
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
from psycopg.conninfo import conninfo_to_dict

from tests.deferral.generated.database_layers import MYSQL, POSTGRESQL, SQLITE

PROGRAMS = int(os.environ.get("RACEKIT_PROGRAMS", "60"))
LAYERS = [
    f"{api} on {driver}"
    for api in ("driver", "core", "session")
    for driver in (*POSTGRESQL, *MYSQL, *SQLITE)
]
LAYERS += [f"django on {driver}" for driver in ("psycopg", "mysqldb", "pysqlite")]


@pytest.mark.parametrize("layer", LAYERS)
def test_a_job_is_sent_once_unless_its_write_rolls_back(request, redis_url, tmp_path, layer):
    driver = layer.partition(" on ")[2]
    if driver == "mysqldb":
        pytest.importorskip("MySQLdb", reason="mysqlclient is not installed")
    if driver in POSTGRESQL:
        options = conninfo_to_dict(request.getfixturevalue("scratch").conninfo)
    elif driver in MYSQL:
        options = request.getfixturevalue("mariadb")
    else:
        options = {"database": str(tmp_path / "rows.sqlite3")}
    task = {"layer": layer, "options": options, "redis_url": redis_url, "queue": uuid.uuid4().hex}
    done = subprocess.run(
        [sys.executable, "-m", "tests.deferral.generated.programs"],
        input=json.dumps(task | {"programs": PROGRAMS}),
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    counts = json.loads(done.stdout)
    assert min(counts["sent"], counts["dropped"]) > 20
    assert driver in SQLITE or counts["interrupted"] > 5
