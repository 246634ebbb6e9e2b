"""Pastes each printed fix into a copy of a project, and runs that project's tests again."""

import ast
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from racekit.rule.project import Project
from racekit.scan.fixing.fitting import Fitter
from racekit.scan.fixing.routes import Layer, Route, Routes, Step
from racekit.scan.fixing.sites import CallSite
from racekit.scan.fixing.source import Source
from racekit.scan.results import Scan

PROJECT = Path(__file__).parent / "projects" / "pasted_fixes"
REFUSALS = {
    "writes_about_errors": "catches this call's errors",
    "saves_with_a_hook": "would put off its write too",
    "waits": "result is used",
    "reports_a_failure": "would never go out",
    "record_and_start": "is shared, and its caller at mill/helpers.py",
}
pytestmark = pytest.mark.xdist_group("pasted_fixes")


def guarded(root):
    command = [sys.executable, "-B", "-m", "pytest", "-p", "no:cacheprovider"]
    command += ["--racekit-mode=report", "--racekit-json=out.json"]
    foreign = ("PYTEST_", "DJANGO_")
    environment = {k: v for k, v in os.environ.items() if not k.startswith(foreign)}
    done = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    findings = json.loads((root / "out.json").read_text())["findings"]
    return {finding["calls"][0]["function"]: finding for finding in findings}


def paste(root, replacements):
    for new in sorted(replacements, key=lambda new: -new["line"]):
        lines = (root / new["file"]).read_text().splitlines()
        lines[new["line"] - 1 : new["end_line"]] = [new["text"]]
        (root / new["file"]).write_text("\n".join(lines) + "\n")
    for new in replacements:
        (root / new["file"]).write_text(
            "\n".join([*new["imports"], (root / new["file"]).read_text()])
        )


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    root = tmp_path_factory.mktemp("fixes") / "mill"
    return shutil.copytree(PROJECT, root, ignore=shutil.ignore_patterns("__pycache__"))


@pytest.fixture(scope="module")
def found(copy):
    return guarded(copy)


def test_the_pasted_fixes_keep_the_tests_passing_and_end_their_findings(copy, found):
    paste(copy, [one["replacement"] for one in found.values() if one["replacement"]])
    assert set(guarded(copy)) == set(REFUSALS)


@pytest.mark.parametrize("function", REFUSALS)
def test_where_no_rewrite_is_safe_it_says_why_and_prints_no_code(found, function):
    lines = found[function]["fix"].splitlines()
    assert all(line.startswith("# ") for line in lines)
    assert REFUSALS[function] in " ".join(line[2:] for line in lines)


def test_a_helper_whose_result_another_caller_uses_is_left_alone(found):
    assert found["start"]["replacement"]["file"] == "mill/on_django.py"


def test_a_session_commits_and_then_sends_where_the_commit_is_at_hand(found):
    assert found["announce"]["fix"].endswith("session.commit()\nannounce(made_id)")
    assert "racekit" not in found["in_a_block"]["fix"]
    assert "racekit.after_commit(" in found["leaves_the_commit"]["fix"]


def test_only_a_wrapped_test_is_told_to_change(found):
    assert "captureOnCommitCallbacks" in found["plain"]["test_change"]
    assert found["in_batches"]["test_change"] is None


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("asyncio.create_task(work())", "would wait for the task"),
        ("thread.start()\n    thread.join()", "closed or waited for"),
        ("with Executor() as pool:\n        pool.submit(work)", "closed or waited for"),
    ],
)
def test_work_that_cannot_start_from_a_callback_is_not_deferred(tmp_path, body, reason):
    source = Source(tmp_path / "a.py", f"def view():\n    {body}\n")
    statement = next(node for node in source.parents if isinstance(node, ast.Expr))
    fitter = Fitter(Routes(Project(tmp_path), Scan([], [], [], [], {})))
    fit = fitter.fit(Route((Step(CallSite(source, statement.value)),), Layer()))
    assert fit.edit is None
    assert reason in fit.words
