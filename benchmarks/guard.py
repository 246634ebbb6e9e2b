"""What the guard costs a Django suite on PostgreSQL, and what the plugin costs when it is off."""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from psycopg.conninfo import conninfo_to_dict

from racekit.postgres.sources import Source, open_server

FILES = {
    "pytest.ini": "[pytest]\nDJANGO_SETTINGS_MODULE = shop.settings\npythonpath = .\n",
    "shop/__init__.py": "",
    "shop/settings.py": """
import json, os
server = json.loads(os.environ["SERVER"])
name = server.pop("dbname")
server.pop("options")
engine = "django.db.backends.postgresql"
DATABASES = {"default": {"ENGINE": engine, "NAME": name, "OPTIONS": server}}
DATABASES["default"]["TEST"] = {"TEMPLATE": "template0"}
INSTALLED_APPS = ["shop"]
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
""",
    "shop/models.py": """
from django.db import models
class Order(models.Model):
    status = models.CharField(max_length=9)
class Line(models.Model):
    order = models.ForeignKey(Order, models.CASCADE)
""",
    "shop/services.py": """
from celery import Celery
from django.db import transaction
from shop.models import Line

app = Celery(broker="memory://localhost")

@app.task
def send_receipt(order_id):
    pass

def checkout(order):
    with transaction.atomic():
        order.status = "paid"
        order.save()
        for _ in range(5):
            Line.objects.create(order=order)
    send_receipt.delay(order.id)
""",
    "test_shop.py": """
import os, pytest
from shop.models import Order
from shop.services import checkout

@pytest.mark.parametrize("turn", range(int(os.environ["TESTS"])))
def test_checkout(db, turn):
    orders = [Order.objects.create(status="pending") for _ in range(5)]
    checkout(orders[0])
    assert [order.line_set.count() for order in orders] == [5, 0, 0, 0, 0]
    for order in orders:
        order.refresh_from_db()
    orders[0].delete()
""",
}
PLUGINS = ["-p", "pytest_django.plugin", "-p", "racekit.testing.plugin", "-p", "no:cacheprovider"]


def run(folder, tests, *options):
    """Seconds and peak megabytes of the whole pytest process."""
    environment = os.environ | {"TESTS": str(tests), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    # As in an installed package, modules are compiled once.
    environment |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": f"{folder}/.compiled"}
    command = [sys.executable, "-m", "pytest", "-qx", *PLUGINS, *options]
    start = os.times().elapsed
    process = subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE)
    output = process.stdout.read().decode()
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, output[-2000:]
    assert not options or f"{tests:,} enqueues seen" in output
    return os.times().elapsed - start, usage.ru_maxrss / 1024


def import_milliseconds():
    command = [sys.executable, "-X", "importtime", "-c", "import pytest, racekit.testing.plugin"]
    last = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()[-1]
    return int(re.findall(r"\d+", last)[1]) / 1000


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as folder,
        open_server(source=Source.local) as server,
        server.scratch() as db,
    ):
        for name, text in FILES.items():
            Path(folder, name).parent.mkdir(exist_ok=True)
            Path(folder, name).write_text(text)
        with db.connect(autocommit=True) as connection:
            # Django makes its test database from this one, which the first scratch took over.
            connection.execute("CREATE DATABASE postgres TEMPLATE template0")
        os.environ["SERVER"] = json.dumps(conninfo_to_dict(db.conninfo))
        run(folder, 2, "--racekit")
        pairs = [(run(folder, 1000), run(folder, 1000, "--racekit")) for _ in range(5)]
        off, on = (statistics.median(run[0] for run in side) for side in zip(*pairs, strict=True))
        print(f"1,000 tests: {off:.2f} s off, {on:.2f} s on, {on / off - 1:+.1%}")
        larger = run(folder, 3000), run(folder, 3000, "--racekit")
        for tests, (without, guarded) in ((1000, pairs[0]), (3000, larger)):
            print(f"{tests:,} tests: {guarded[1] - without[1]:+.1f} MB over {without[1]:.0f} MB")
    print(f"off: {statistics.median(import_milliseconds() for _ in range(9)):.1f} ms to import")
