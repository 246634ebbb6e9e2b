"""The guard on a project that sends messages, and keeps jobs with django-background-tasks."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from racekit.rule.project import Project
from racekit.rule.settings import Settings
from racekit.scan.finding import scan

PROJECT = Path(__file__).parent / "projects" / "message_shop"

pytestmark = pytest.mark.xdist_group("messages")


@pytest.fixture(scope="module")
def findings(tmp_path_factory):
    project = shutil.copytree(PROJECT, tmp_path_factory.mktemp("messages") / "project")
    options = ["--racekit-prove", "--racekit-mode=report", "--racekit-json=found.json"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options], cwd=project, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout
    return json.loads((project / "found.json").read_text())["findings"]


def test_only_what_leaves_before_the_commit_is_found_and_at_its_own_line(findings):
    lines = (PROJECT / "shop" / "views.py").read_text().splitlines()
    found = {
        test.partition("::")[2]: (
            each["job"],
            lines[each["site"]["line"] - 1].split("(")[0].strip(),
        )
        for each in findings
        for test in each["tests"]
    }
    assert found == {
        "test_table[other]": ("shop.views.charge", "charge"),
        "test_mocked_table[other]": ("shop.views.charge", "charge"),
        "test_worker": ("payments", "producer.produce"),
        "test_broadcast": ("order_*", "async_to_sync"),
        "test_mocked_broadcast": ("order_*", "async_to_sync"),
    }


def test_a_proof_says_that_a_message_has_no_body(findings):
    [proof] = [each["proof"] for each in findings if each["job"] == "order_*"]
    assert "order_* is a message" in proof["words"]


def test_the_source_shows_each_clients_calls():
    calls = [call.place for call in scan(Project(PROJECT), Settings()).enqueues]
    lines = [call.line for call in calls if call.file == "shop/untested.py"]
    assert lines == [*range(15, 21), *range(24, 28)]
