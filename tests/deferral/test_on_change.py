import json
import subprocess
import sys
from pathlib import Path

import pytest
from psycopg.conninfo import conninfo_to_dict

SCRIPT = Path(__file__).parent / "scripts" / "double_click.py"


@pytest.mark.parametrize("orm", ["django", "sqlalchemy"])
@pytest.mark.parametrize("database", ["postgresql", "mysql", "sqlite"])
def test_two_requests_that_race_fire_it_once(request, tmp_path, orm, database):
    if database == "postgresql":
        options = conninfo_to_dict(request.getfixturevalue("scratch").conninfo)
    elif database == "mysql":
        options = request.getfixturevalue("mariadb")
    else:
        options = {"database": str(tmp_path / "rows.sqlite3")}
    command = [sys.executable, SCRIPT, orm, database, json.dumps(options)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == list(range(1, 11))
