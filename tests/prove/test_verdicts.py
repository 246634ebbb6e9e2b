import json
import os
import subprocess
import sys
from pathlib import Path

import pymysql
import pytest

from tests.mariadb_server import mariadb, mariadb_port  # noqa: F401

PYTEST = ["pytest", "-p", "no:cacheprovider", "--racekit-prove"]
MANAGE = ["django", "test", "--settings=lending.settings", "--noinput", "--racekit-prove"]
EXPECTED = {
    "cancels_holds": ("phantom", "phantom"),
    "counts_holds": ("latent", "no-difference"),
    "counts_branches": ("latent", "cannot-run"),
    "welcomes": ("phantom", "phantom"),
    "caches": ("early", "early"),
    "marks_in_the_cache": ("phantom", "phantom"),
    "takes_a_cache_lock": ("latent", "no-difference"),
    "locks": ("latent", "waits-on-lock"),
    "idles, reads": ("early", "early"),
    "after_a_scan, idles": ("early", "early"),
    "after_a_scan": ("early", "early"),
    "reads_the_label": ("phantom", "early"),
    "from_a_fixture": ("early", "early"),
    "reads": ("early", "early"),
}


@pytest.fixture
def prove(tmp_path):
    def prove(database, *command, project="library", **environment):
        report = tmp_path / "report.json"
        done = subprocess.run(
            [sys.executable, "-m", *command, "--racekit-mode=report", f"--racekit-json={report}"],
            cwd=Path(__file__).parent / "projects" / project,
            env=os.environ | {"LIBRARY_DATABASE": json.dumps(database), **environment},
            capture_output=True,
            text=True,
        )
        print(done.stdout, done.stderr)
        assert done.returncode == 0
        return {
            ", ".join(sorted(each["job"].replace("lending.jobs.", "").split(", "))): each
            for each in json.loads(report.read_text())["findings"]
        }

    return prove


def verdicts(found):
    return {job: (each["kind"], each["proof"]["outcome"]) for job, each in found.items()}


def test_a_verdict_names_its_tests_and_tells_one_story(prove, django_database):
    found = prove(django_database, *PYTEST)
    assert verdicts(found) == EXPECTED
    bare, held, once = (
        f"tests/test_desk.py::Desk::test_{name}"
        for name in ("a_book_with_no_hold", "b_book_with_a_hold", "c_only_once")
    )
    assert found["cancels_holds"]["proof"]["words"].endswith(f"Shown by {held}.")
    assert found["counts_holds"]["proof"]["tests"] == [bare, held]
    assert found["counts_branches"]["proof"]["tests"] == [once]
    assert f"{bare} gave no-difference" in found["counts_branches"]["proof"]["words"]
    assert "ETA of 5 min," in " ".join(found["locks"]["text"].split())
    relabelled = found["reads_the_label"]["proof"]
    assert "label=00000000-0000-0000-0000-000000000007 " in relabelled["words"]
    assert relabelled["timeline"] == []


def test_manage_py_on_mariadb(prove, mariadb):  # noqa: F811
    pytest.importorskip("MySQLdb")
    assert verdicts(prove(as_django(mariadb), *MANAGE)) == EXPECTED


def test_a_job_cannot_name_its_way_out_of_a_mariadb_copy(prove, mariadb):  # noqa: F811
    database = as_django(mariadb) | {"TEST": {"NAME": mariadb["database"]}}
    with pymysql.connect(**mariadb, autocommit=True) as connection, connection.cursor() as db:
        db.execute("CREATE TABLE lending_hold (id int PRIMARY KEY, book_number int)")
        db.execute("INSERT INTO lending_hold VALUES (1, 1)")
        db.execute("SHOW DATABASES")
        before = db.fetchall()
        chosen = ["--reuse-db", "tests/on_mysql.py", "tests/test_desk.py::InSetUp"]
        found = prove(database, *PYTEST, *chosen, LIBRARY_DRIVER="pymysql")
        assert verdicts(found)["from_a_fixture"] == ("early", "early")
        assert "names the database" in found["names_its_database"]["proof"]["words"]
        assert db.execute("SELECT * FROM lending_hold") == 1
        db.execute("SHOW DATABASES")
        assert db.fetchall() == before


def test_manage_py_in_parallel(prove, django_database):
    labels = ["tests.test_desk.InSetUp", "tests.test_desk.Flushing"]
    found = prove(django_database, *MANAGE, *labels, "--parallel=2")
    assert verdicts(found) == dict.fromkeys(["from_a_fixture", "reads"], ("early", "early"))
    assert found["reads"]["proof"]["tests"] == ["tests.test_desk.Flushing.test_commits"]


def test_a_fixture_enqueues_on_asyncpg_with_psycopg2_alone(prove, alchemy_database, tmp_path):
    (tmp_path / "psycopg.py").write_text("raise ImportError")
    database = ["postgresql+asyncpg://", alchemy_database[1]]
    found = prove(database, *PYTEST, "test_async.py", project="parcels", PYTHONPATH=str(tmp_path))
    assert list(verdicts(found).values()) == [("early", "early")] * 2
    assert "found one row in parcels and" in found["parcels.recount"]["proof"]["words"]


def test_a_fixture_enqueues_on_sqlalchemy_and_mariadb(prove, mariadb):  # noqa: F811
    found = prove(["mysql+pymysql://", mariadb], *PYTEST, "test_sync.py", project="parcels")
    assert verdicts(found) == {"parcels.route": ("early", "early")}
    with pymysql.connect(**mariadb) as connection:
        assert connection.cursor().execute("SELECT * FROM parcels") == 0


def test_a_job_runs_in_the_schema_of_its_message(prove, django_database):
    found = prove(django_database, *PYTEST, "--no-migrations", project="tenants")
    assert {job: outcome for job, (_, outcome) in verdicts(found).items()} == {
        "in_its_school": "early",
        "in_another": "no-difference",
        "in_public": "cannot-run",
    }


def as_django(options):
    known = {name.upper(): options[name] for name in ("host", "port", "user")}
    return known | {"ENGINE": "django.db.backends.mysql", "NAME": options["database"]}
