"""Follows the tutorial in each example, and checks its promises."""

import csv
import json
import shutil
from collections import Counter
from typing import NamedTuple

import pytest

from tests.manual.following import PROJECT, Manual
from tests.rails.ruby import require_rails
from tests.redis_server import needs_redis_program

pytestmark = [pytest.mark.xdist_group("tutorial"), needs_redis_program]

PAGE = PROJECT / "docs" / "tutorial.md"
RAILS_PART = PAGE.read_text("utf-8").partition("## The Rails shop")[2]


class Step(NamedTuple):
    output: str
    findings: dict[str, dict]


class Tutorial(NamedTuple):
    manual: Manual
    plain: str
    scanned: str
    diff: str
    detected: str
    proved: Step
    raced: str
    fixed: Step
    fixed_races: str
    before: str
    after: str


@pytest.fixture(scope="module", params=["django_celery", "fastapi_dramatiq"])
def tutorial(request, server, tmp_path_factory):
    """`server` is here to skip where there is no PostgreSQL."""
    folder = tmp_path_factory.mktemp("tutorial")
    shutil.copytree(PROJECT / "examples", folder / "examples")
    manual = Manual(PAGE, folder)
    with_json = {"--racekit-prove": "--racekit-prove --racekit-json found.json"}

    def proved(output):
        findings = json.loads((manual.folder / "found.json").read_text())["findings"]
        return Step(output, {finding["job"].rpartition(".")[2]: finding for finding in findings})

    _, plain = manual.follow("cd examples", 0, 0, instead={"django_celery": request.param})
    (scanned,) = manual.follow("racekit scan\n", 1)
    (diff,) = manual.follow("racekit scan --diff", 1)
    (detected,) = manual.follow("pytest --racekit\n", 1)
    buggy = proved(*manual.follow("pytest --racekit-prove", 1, instead=with_json))
    (raced,) = manual.follow("SHOP_LOG=before.log", 1)
    fixed, fixed_races = manual.follow("SHOP_FIXED=1", 0, 0, instead=with_json)
    as_csv = {"before.log": "before.log --csv before.csv"}
    before, after = manual.follow("racekit analyze", 1, 0, instead=as_csv)
    steps = detected, buggy, raced, proved(fixed), fixed_races, before, after
    return Tutorial(manual, plain, scanned, diff, *steps)


def test_every_command_was_typed(tutorial):
    assert [block for block in tutorial.manual.unused if block not in RAILS_PART] == []


def test_the_scan_finds_and_would_fix_each_enqueue(tutorial):
    assert "4 likely findings." in tutorial.scanned
    assert "--fix would mend 4 of 4" in tutorial.diff


def test_passing_tests_fail_under_the_guard(tutorial):
    assert " 4 passed" in tutorial.plain
    assert " 4 failed" in tutorial.detected


@pytest.mark.parametrize(
    ("job", "before", "after"),
    [
        pytest.param("send_receipt", "status='pending'", "status='paid'", id="silent skip"),
        pytest.param("reserve_stock", "found no row", "found one row", id="missing row"),
        pytest.param("print_label", "with '1 Old Road'", "with '2 New Street'", id="stale copy"),
    ],
)
def test_an_early_job_is_proven(tutorial, job, before, after):
    finding = tutorial.proved.findings[job]
    verdict = finding["kind"], finding["certainty"], finding["effect_lost"]
    assert verdict == ("early", "proven", True)
    early, late = finding["proof"]["words"].split("; after the commit")
    assert before in early
    assert after in late


def test_a_job_that_carries_its_data_is_a_phantom(tutorial):
    finding = tutorial.proved.findings["send_cancellation"]
    assert (finding["kind"], finding["proof"]["outcome"]) == ("phantom", "phantom")


def test_race_and_a_real_worker_both_lose_the_receipt(tutorial):
    assert " 2 failed" in tutorial.raced
    assert "AssertionError: no receipt was sent" in tutorial.raced
    assert "50 of 50 receipts were lost" in tutorial.raced


def test_the_log_shows_the_lost_receipts(tutorial):
    rows = csv.DictReader((tutorial.manual.folder / "before.csv").read_text().splitlines())
    kinds = Counter((row["kind"], row["certainty"], row["effect_lost"]) for row in rows)
    # The job that `race` ran early is in the log too.
    assert kinds["early", "proven", "true"] == 51


def test_the_fix_passes_every_test_and_the_log_confirms_it(tutorial):
    assert " 4 passed" in tutorial.fixed.output
    assert tutorial.fixed.findings == {}
    assert " 2 passed" in tutorial.fixed_races
    assert "Nothing found in 52 jobs." in tutorial.after


@pytest.mark.parametrize("tutorial", ["django_celery"], indirect=True)
def test_the_quoted_output_is_real(tutorial):
    tutorial.manual.quotes("latent (likely)", tutorial.scanned)
    tutorial.manual.quotes("latent: shop.tasks", tutorial.detected)
    tutorial.manual.quotes("50 of 50", tutorial.raced)
    tutorial.manual.quotes("effect missing", tutorial.before)


def test_the_rails_shop(server, tmp_path):
    require_rails()
    shutil.copytree(PROJECT / "examples", tmp_path / "examples")
    manual = Manual(PAGE, tmp_path)
    *_, passed, found = manual.follow("cd examples/rails_sidekiq", 0, 0, 0, 1)
    assert "1 runs, 2 assertions, 0 failures, 0 errors" in passed
    manual.quotes("latent: SendReceiptJob", found)

    raced, analyzed = manual.follow("pytest\nracekit analyze log/production.log", 1, 1)
    assert "50 of 50 receipts were lost" in raced
    manual.quotes("SendReceiptJob  early", analyzed)

    *_, guarded, confirmed = manual.follow("rm log/", 0, 0, 0, 0, 0)
    assert "No new finding in 2 enqueues" in guarded
    assert "Nothing found in 100 jobs." in confirmed
    assert [block for block in manual.unused if block in RAILS_PART] == []
