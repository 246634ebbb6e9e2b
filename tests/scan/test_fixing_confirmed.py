"""Fixes a copy of each project, and has the guard confirm the fix by running its tests."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from racekit.rule import settings
from racekit.rule.project import Project
from racekit.scan.finding import scan
from racekit.scan.fixing import plan
from tests.environments import environment_for
from tests.redis_server import running_redis

TOP = Path(__file__).parents[2]
# The change to the tests that a Django fix names: without it, no callback runs.
REAL_COMMITS = "\n\n@pytest.fixture(autouse=True)\ndef commits(transactional_db): ...\n"


def copy_of(folder, tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(TOP / folder, tmp_path / "project", ignore=ignored)


def fix(root):
    project = Project(root)
    found = scan(project, settings.load(root))
    open_ones = [one for one in found.findings if not one.evidence.allowed_because]
    return plan(project, found, open_ones).write(root)


def guarded(root, server):
    command = [sys.executable, "-B", "-m", "pytest", "-p", "no:cacheprovider", "--racekit", "-rfE"]
    command += ["--racekit-mode=report", "--racekit-json=out.json"]
    with server.scratch() as scratch, running_redis() as redis_url:
        environment = environment_for(scratch) | {"REDIS_URL": redis_url}
        done = subprocess.run(
            command, cwd=root, env=environment, capture_output=True, text=True, timeout=240
        )
    return done, json.loads((root / "out.json").read_text())


def functions(findings):
    return {finding.evidence.calls[-1].place.name for finding in findings}


@pytest.mark.parametrize("name", ["django_celery", "fastapi_dramatiq"])
def test_an_example_is_clean_after_one_fix_and_its_jobs_still_run(name, tmp_path, server):
    root = copy_of(f"examples/{name}", tmp_path)
    first, second = fix(root), fix(root)
    assert (len(first.fixed), first.left) == (4, [])
    assert (second.files, second.left) == ([], [])
    if name == "django_celery":
        with (root / "conftest.py").open("a") as conftest:
            conftest.write(REAL_COMMITS)
    done, report = guarded(root, server)
    assert done.returncode == 0, done.stdout
    assert report["findings"] == []
    assert report["enqueues_seen"] >= 4


@pytest.mark.parametrize(
    "name",
    [
        "bare_drivers",
        "counter_examples",
        "django_plain",
        "django_shop",
        "pasted_fixes",
        "sqlalchemy_hotel",
    ],
)
def test_the_guard_finds_nothing_where_a_fix_was_written(name, tmp_path, server):
    root = copy_of(f"tests/guard/projects/{name}", tmp_path)
    first, second = fix(root), fix(root)
    refused = functions(left.finding for left in first.left)
    assert second.files == []
    assert functions(left.finding for left in second.left) <= refused
    done, report = guarded(root, server)
    sites = (finding["calls"][0] for finding in report["findings"])
    still_early = {f"{site['file']}::{site['function']}" for site in sites}
    mended = functions(first.fixed) - refused
    assert mended
    assert not mended & still_early
    # A test's own transaction holds a deferred job back, as the fix warns.
    failed = re.findall(r"^(?:FAILED|ERROR) (\S+)", done.stdout, re.MULTILINE)
    assert [test for test in failed if not test.endswith(("[wrapped]", "[joined]"))] == []
