"""The guard lists the enqueues that the scan thinks unsafe, and that no test executed."""

import json
import os
import subprocess
import sys

from racekit.guard import summary
from racekit.guard.guard import Guard
from racekit.guard.results import Results
from racekit.rule.baseline import Baseline, Tool

SHOP = """
from functools import partial
import celery, django
from django.conf import settings
from django.db import connection, transaction

database = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
settings.configure(DATABASES={"default": database})
django.setup()
app = celery.Celery(broker="memory://")

class Patient(app.Task):
    def apply_async(self, *args, **options):
        transaction.on_commit(partial(super().apply_async, *args, **options))

@app.task(base=Patient)
def pack(): ...

@transaction.atomic
def really():
    pack.delay()

@transaction.atomic
def behind_a_mock():
    pack.delay()

@app.task
def ship(order=None): ...

@transaction.atomic
def ran_without_a_write(write=False):
    if write:
        connection.cursor().execute("UPDATE orders SET paid = 1")
    ship.delay(
        1,
    )

def never_but_in_no_transaction():
    ship.delay()

@transaction.atomic
def never():
    connection.cursor().execute("UPDATE orders SET paid = 1")
    transaction.on_commit(lambda: ship.delay())
    pack.delay()
    ship.delay()  # racekit: allow it reads nothing
    ship.delay()  # listed
"""
TESTS = """
from unittest import mock
import shop

def test_both():
    shop.really()
    shop.ran_without_a_write()
    with mock.patch("shop.pack.delay"):
        shop.behind_a_mock()
"""


def test_only_the_call_that_is_unsafe_and_never_ran_is_listed(tmp_path):
    (tmp_path / "shop.py").write_text(SHOP)
    (tmp_path / "test_shop.py").write_text(TESTS)
    command = [sys.executable, "-m", "pytest", "-p", "racekit.testing.plugin"]
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    subprocess.run([*command, "--racekit-json=out.json"], cwd=tmp_path, env=environment, check=True)
    listed = json.loads((tmp_path / "out.json").read_text())["not_reached"]
    assert listed == [{"file": "shop.py", "line": len(SHOP.splitlines())}]


def blind_spots(root):
    known = Baseline(root / "baseline.json", Tool.GUARD)
    return summary.summarise(Guard(root), Results(), known).results.blind_spots


def test_a_file_that_the_scan_cannot_read_is_not_observed(tmp_path):
    (tmp_path / "shop.py").write_text("def pay(:\n    ship.delay(")
    (spot,) = blind_spots(tmp_path)
    assert "could not read all of shop.py" in spot


def test_a_scan_that_fails_is_not_observed(tmp_path, monkeypatch):
    monkeypatch.setattr(summary, "scanned", lambda *_: 1 / 0)
    (spot,) = blind_spots(tmp_path)
    assert "The scan of the source failed" in spot
