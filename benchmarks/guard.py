"""What the guard costs a Django suite on PostgreSQL, and what the plugin costs when it is off."""

import json
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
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
DATABASES["default"]["TEST"] = {"TEMPLATE": "template0", "NAME": f"test_{os.getpid()}"}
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
TURN = 0.05
PLUGINS = ["-p", "pytest_django.plugin", "-p", "racekit.testing.plugin", "-p", "no:cacheprovider"]


def start(folder, tests, *options):
    environment = os.environ | {"TESTS": str(tests), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    # As in an installed package, modules are compiled once.
    environment |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": f"{folder}/.compiled"}
    command = [sys.executable, "-m", "pytest", "-qx", *PLUGINS, *options]
    process = subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE)
    process.send_signal(signal.SIGSTOP)
    return process


def compare(folder, tests):
    """Seconds and peak megabytes of the whole pytest process, without the guard and with it.

    The two take turns, and the other is stopped meanwhile. A shared machine's speed drifts by more
    than the guard costs, and this way both feel the same drift.
    """
    processes = [start(folder, tests), start(folder, tests, "--racekit")]
    seconds, megabytes = dict.fromkeys(processes, 0.0), {}
    while running := [process for process in processes if process not in megabytes]:
        for process in running:
            began = time.perf_counter()
            os.kill(process.pid, signal.SIGCONT)
            time.sleep(TURN)
            os.kill(process.pid, signal.SIGSTOP)
            _, status, usage = os.wait4(process.pid, os.WUNTRACED)
            seconds[process] += time.perf_counter() - began
            if not os.WIFSTOPPED(status):
                megabytes[process], process.returncode = usage.ru_maxrss / 1024, status
    outputs = [process.stdout.read().decode() for process in processes]
    assert [process.returncode for process in processes] == [0, 0], outputs
    assert f"{tests:,} enqueues seen" in outputs[1]
    return [(seconds[process], megabytes[process]) for process in processes]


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
        compare(folder, 2)
        pairs = [compare(folder, 1000) for _ in range(3)]
        low, middle, high = sorted(on[0] / off[0] - 1 for off, on in pairs)
        alone = statistics.median(off[0] for off, _ in pairs)
        print(f"1,000 tests: {alone:.2f} s off, {middle:+.1%} on ({low:.1%} to {high:.1%})")
        larger = compare(folder, 3000)
        for tests, (without, guarded) in ((1000, pairs[0]), (3000, larger)):
            print(f"{tests:,} tests: {guarded[1] - without[1]:+.1f} MB over {without[1]:.0f} MB")
    print(f"off: {statistics.median(import_milliseconds() for _ in range(9)):.1f} ms to import")
