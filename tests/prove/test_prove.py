import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import redis
import rq

from tests.redis_server import running_redis


@pytest.fixture
def prove(tmp_path):
    def prove(project, database, *options, **environment):
        report = tmp_path / "report.json"
        flags = ["--racekit-prove", "--racekit-mode=report", f"--racekit-json={report}", "-s"]
        done = subprocess.run(
            [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *flags, *options, "tests"],
            cwd=Path(__file__).parent / "projects" / project,
            env=os.environ | {"SHOP_DATABASE": json.dumps(database), **environment},
            capture_output=True,
            text=True,
        )
        assert done.returncode == ("-x" in options), done.stdout[-5000:] + done.stderr[-2000:]
        assert "the database is as it was" in done.stdout or "-n" in options, done.stdout
        findings = json.loads(report.read_text())["findings"]
        return {finding["job"].rpartition(".")[2]: finding for finding in findings}

    return prove


def verdicts(found):
    return {job: (f["kind"], f["proof"]["outcome"], f["effect_lost"]) for job, f in found.items()}


def test_django_on_postgresql(prove, django_database, tmp_path, monkeypatch):
    (invoice := tmp_path / "invoice.pdf").touch()
    monkeypatch.setenv("SHOP_INVOICE", str(invoice))
    with socket.create_server(("127.0.0.1", 0)) as partner, running_redis() as url:
        port = str(partner.getsockname()[1])
        found = prove("django_shop", django_database, SHOP_PARTNER_PORT=port, SHOP_REDIS_URL=url)
        with redis.from_url(url) as broker:
            assert rq.Queue(connection=broker).count == 1, "only the test's own run enqueues"
        partner.setblocking(False)
        with pytest.raises(BlockingIOError):
            partner.accept()
    assert invoice.exists()
    assert verdicts(found) == {
        "deletes_on_commit": ("phantom", "phantom", False),
        "silent_skip": ("early", "early", True),
        "missing_row": ("early", "early", True),
        "stale_copy": ("early", "early", True),
        "same_effect": ("early", "early", False),
        "carries_its_data": ("phantom", "phantom", False),
        "reads_only_a_timestamp": ("latent", "no-difference", None),
        "locks": ("latent", "waits-on-lock", None),
        "calls_out": ("latent", "refused-connection", None),
        "fills_a_cache_first": ("early", "early", True),
        "caches_the_row": ("latent", "cannot-run", None),
        "runs_once": ("latent", "cannot-run", None),
        "reads_in_any_order": ("latent", "no-difference", None),
        "rolls_dice": ("early", "early", False),
        "acts_on_a_time": ("early", "early", True),
        "locks_and_reports": ("latent", "waits-on-lock", None),
        "locks_and_ignores": ("phantom", "phantom", False),
        "enqueues_another": ("early", "early", True),
        "gets_or_creates": ("early", "early", True),
        "only_refers": ("early", "early", True),
        "with_context": ("early", "early", True),
        "after_a_flush": ("early", "early", True),
        "has_unseen_effects": ("early", "early", None),
        "stays_in_memory": ("latent", "no-difference", None),
        "catches": ("early", "early", True),
        "in_a_subtest": ("early", "early", True),
        "by_its_second_test": ("early", "early", True),
        "before_any_statement": ("early", "early", True),
        "on_real_rq": ("early", "early", True),
        "on_immediate_backend": ("early", "early", True),
    }, [finding["proof"] for finding in found.values()]
    assert found["silent_skip"]["proof"]["words"] == (
        "Before the commit it read status='pending' and sent no mail; "
        "after the commit it read status='paid' and sent a mail. "
        "Shown by tests/test_shop.py::Checkout::test_receipt."
    )
    assert "Mock what it calls" in found["stays_in_memory"]["proof"]["words"]
    assert "wrote shop_receipt with 100;" in found["stale_copy"]["proof"]["words"]
    assert "found no row in shop_order and raised DoesNotExist" in found["missing_row"]["text"]


def test_sqlite_needs_a_file_and_works_under_xdist(prove, tmp_path):
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
    # `-x` ends the run at the first finding, which must still get its verdict.
    found = prove(
        "django_shop", database, "-k", "test_receipt or locks", "-x", "--racekit-mode=fail"
    )
    assert list(found) == ["silent_skip"]
    assert "Use a file" in found["silent_skip"]["proof"]["words"]
    database["TEST"] = {"NAME": str(tmp_path / "test.db")}
    chosen = "receipt or test_create or locks_and_reports"
    found = prove("django_shop", database, "-k", chosen, "-n", "1")
    assert "which SQLite ignores" in found.pop("locks_and_reports")["proof"]["words"]
    assert (len(found), set(verdicts(found).values())) == (2, {("early", "early", True)})


def test_sqlalchemy_sync_and_async(prove, alchemy_database):
    found = prove("alchemy_shop", alchemy_database)
    assert verdicts(found) == {
        "skips": ("early", "early", True),
        "copies": ("early", "early", True),
        "copies_on_its_own_loop": ("early", "early", True),
        "writes_through_the_driver": ("latent", "cannot-run", None),
        "for_a_bare_driver": ("latent", "cannot-run", None),
        "draws_lots": ("latent", "no-difference", None),
        "carries_its_data": ("phantom", "phantom", False),
    }, [finding["proof"] for finding in found.values()]
