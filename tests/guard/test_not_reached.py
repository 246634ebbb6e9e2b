"""A line that ran is not listed as unreached, whatever put its job off."""

import json
import os
import subprocess
import sys

SHOP = """
from functools import partial
import celery, django
from django.conf import settings
from django.db import transaction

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

def never_but_deferred():
    transaction.on_commit(lambda: pack.delay())

def never():
    pack.delay()  # listed
"""
TESTS = """
from unittest import mock
import shop

def test_both():
    shop.really()
    with mock.patch("shop.pack.delay"):
        shop.behind_a_mock()
"""


def test_only_the_call_that_never_ran_and_is_not_deferred_is_listed(tmp_path):
    (tmp_path / "shop.py").write_text(SHOP)
    (tmp_path / "test_shop.py").write_text(TESTS)
    command = [sys.executable, "-m", "pytest", "-p", "racekit.testing.plugin"]
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    subprocess.run([*command, "--racekit-json=out.json"], cwd=tmp_path, env=environment, check=True)
    listed = json.loads((tmp_path / "out.json").read_text())["not_reached"]
    assert listed == [{"file": "shop.py", "line": len(SHOP.splitlines())}]
