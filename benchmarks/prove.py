"""What proving one site costs, in runs of its test with real commits, on the two examples.

pytest also loads this file as a plugin, to take the times inside its process.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import pytest

HERE = Path(__file__).parent
ROUNDS = 3
TURNS = 5

seconds = defaultdict(list)


def pytest_configure(config):
    from racekit.testing import proving

    def timed(guard, finding, privacy, run_test, original=proving.prove):
        start = time.perf_counter()
        proof = original(guard, finding, privacy, run_test)
        seconds[run_test.args[0].originalname].append(time.perf_counter() - start)
        assert proof.outcome in ("early", "phantom"), proof
        return proof

    proving.prove = timed


@pytest.fixture(autouse=True, params=range(TURNS))
def turn():
    """The median of several turns leaves out the set-up that the first pays for."""


def pytest_collection_modifyitems(config, items):
    if config.pluginmanager.hasplugin("django") and not config.option.racekit_prove:
        for item in items:
            item.add_marker(pytest.mark.django_db(transaction=True))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    start = time.perf_counter()
    result = yield
    if not item.config.option.racekit_prove:
        seconds[item.originalname].append(time.perf_counter() - start)
    return result


def pytest_sessionfinish():
    Path(os.environ["TIMES"]).write_text(json.dumps(seconds))


def measure(example, *options):
    with tempfile.NamedTemporaryFile() as times:
        path = os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")]))
        done = subprocess.run(
            [sys.executable, "-m", "pytest", "-p", "prove", "-p", "no:cacheprovider", *options],
            cwd=HERE.parent / "examples" / example,
            env=os.environ | {"TIMES": times.name, "PYTHONPATH": path, "SHOP_FIXED": ""},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
        return {test: median(turns) for test, turns in json.load(times).items()}


if __name__ == "__main__":
    for example in ("django_celery", "fastapi_dramatiq"):
        rounds = [
            (measure(example), measure(example, "--racekit-prove", "--racekit-mode=report"))
            for _ in range(ROUNDS)
        ]
        for test in rounds[0][0]:
            run, proof = (median(pair[side][test] for pair in rounds) for side in (0, 1))
            figures = f"test {run * 1000:4.0f} ms, proof {proof * 1000:4.0f} ms, {proof / run:.1f}x"
            print(f"{example:17} {test:34} {figures}")
