"""The guard on a django-q2 project, with each of its brokers."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from racekit.rule.project import Project
from racekit.rule.settings import Settings
from racekit.scan.finding import scan

pytest.importorskip("django_q")

PROJECT = Path(__file__).parent / "projects" / "django_q_shop"
UNSAFE = {
    *(f"test_real[{way}]" for way in ("async_task", "async_chain", "async_iter")),
    *(f"test_real[{way}]" for way in ("AsyncTask", "Chain", "Iter")),
    *(f"test_mocked[{place}]" for place in ("async_task", "async_chain", "async_iter")),
    *(f"test_mocked[{place}]" for place in ("AsyncTask", "Chain.run", "Iter.run")),
}


@pytest.fixture
def guard(tmp_path):
    def run(cluster, *options):
        project = shutil.copytree(PROJECT, tmp_path / "project")
        done = subprocess.run(
            [sys.executable, "-m", "pytest", "--racekit", "--racekit-json=found.json", *options],
            cwd=project,
            env=os.environ | {"SHOP_CLUSTER": json.dumps(cluster)},
            capture_output=True,
            text=True,
        )
        report = json.loads((project / "found.json").read_text())
        assert "AssertionError" not in done.stdout
        assert done.returncode == bool(report["findings"]), done.stdout
        return report

    return run


def flagged(report):
    return {test.partition("::")[2] for finding in report["findings"] for test in finding["tests"]}


@pytest.mark.parametrize("sync", [False, True])
@pytest.mark.parametrize(
    ("orm", "expected"), [(None, UNSAFE), ("other", UNSAFE), ("default", set())]
)
def test_only_the_orm_broker_on_the_writers_alias_is_safe(guard, redis_url, orm, sync, expected):
    report = guard({"redis": redis_url, "orm": orm, "sync": sync})
    assert flagged(report) == expected
    assert report["enqueues_seen"] == 15


def test_a_proof_runs_the_job_before_the_commit(guard, redis_url):
    report = guard({"redis": redis_url}, "--racekit-prove", "test_shop.py::test_real[async_task]")
    assert [(each["kind"], each["job"]) for each in report["findings"]] == [
        ("early", "shop.tasks.ship")
    ]


def test_every_way_to_enqueue_is_spotted_in_the_source():
    calls = [call.place for call in scan(Project(PROJECT), Settings()).enqueues]
    assert sorted({call.line for call in calls}) == list(range(10, 18))
