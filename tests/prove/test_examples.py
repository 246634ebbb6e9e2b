"""The tutorial's promises. Each example runs once with its bug and once with the fix."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"

pytestmark = [
    pytest.mark.xdist_group("examples"),
    pytest.mark.skipif(not shutil.which("redis-server"), reason="redis-server is not installed"),
]


class Run(NamedTuple):
    passed: int
    failures: dict[str, str]
    findings: dict[str, dict]
    log: Path


def run(example, folder, *, fixed):
    report, junit, log = folder / "report.json", folder / "junit.xml", folder / "shop.log"
    options = ["--racekit-prove", "--racekit-mode=report", f"--racekit-json={report}"]
    options += [f"--junitxml={junit}", "--tb=short", "-p", "no:cacheprovider"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options, "tests", "races"],
        cwd=EXAMPLES / example,
        env=os.environ | {"SHOP_FIXED": "1" if fixed else "", "SHOP_LOG": str(log)},
        capture_output=True,
        text=True,
    )
    print(done.stdout)
    assert (done.returncode, done.stderr) == (0 if fixed else 1, "")
    cases = list(ElementTree.parse(junit).iter("testcase"))
    return Run(
        sum(len(case) == 0 for case in cases),
        {case.get("name"): problem.text for case in cases for problem in case},
        {f["job"].rpartition(".")[2]: f for f in json.loads(report.read_text())["findings"]},
        log,
    )


def analyze(log):
    command = [sys.executable, "-m", "racekit", "analyze", "--json", log]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.returncode, json.loads(done.stdout)


@pytest.fixture(scope="module", params=["django_celery", "fastapi_dramatiq"])
def example(request, server):
    """`server` is here to skip where there is no PostgreSQL."""
    return request.param


@pytest.fixture(scope="module")
def buggy(example, tmp_path_factory):
    return run(example, tmp_path_factory.mktemp("buggy"), fixed=False)


@pytest.fixture(scope="module")
def fixed(example, tmp_path_factory):
    return run(example, tmp_path_factory.mktemp("fixed"), fixed=True)


def test_only_the_regression_tests_fail(buggy):
    assert (buggy.passed, set(buggy.failures)) == (
        4,
        {"test_in_every_order", "test_with_a_real_worker"},
    )


@pytest.mark.parametrize(
    ("job", "before", "after"),
    [
        pytest.param("send_receipt", "status='pending'", "status='paid'", id="silent skip"),
        pytest.param("reserve_stock", "found no row", "found one row", id="missing row"),
        pytest.param("print_label", "with '1 Old Road'", "with '2 New Street'", id="stale copy"),
    ],
)
def test_an_early_job_is_proven(buggy, job, before, after):
    finding = buggy.findings[job]
    verdict = finding["kind"], finding["certainty"], finding["effect_lost"]
    assert verdict == ("early", "proven", True)
    early, late = finding["proof"]["words"].split("; after the commit")
    assert before in early
    assert after in late


def test_a_job_that_carries_its_data_is_a_phantom(buggy):
    finding = buggy.findings["send_cancellation"]
    assert (finding["kind"], finding["proof"]["outcome"]) == ("phantom", "phantom")


def test_race_finds_the_order_that_loses_the_receipt(buggy):
    message = buggy.failures["test_in_every_order"]
    assert "The check fails in this order" in message
    assert "AssertionError: no receipt was sent" in message


def test_a_real_worker_loses_every_receipt(buggy):
    assert "50 of 50 receipts were lost" in buggy.failures["test_with_a_real_worker"]


def test_the_log_shows_the_lost_receipts(buggy):
    status, analysis = analyze(buggy.log)
    kinds = Counter((f["kind"], f["certainty"], f["effect_lost"]) for f in analysis["findings"])
    assert status == 1
    # The jobs that `race` ran are in the log too.
    assert kinds["early", "proven", True] >= 50


def test_the_fix_passes_every_test_with_no_finding(fixed):
    assert (fixed.passed, fixed.failures, fixed.findings) == (6, {}, {})


def test_the_log_confirms_the_fix(fixed):
    status, analysis = analyze(fixed.log)
    assert (status, analysis["findings"]) == (0, [])
    assert analysis["summary"]["jobs"] >= 50
