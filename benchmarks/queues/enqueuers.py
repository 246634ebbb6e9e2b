"""What NOTIFY costs the application's commits. Run `python benchmarks/queues/enqueuers.py`.

pgbench clients each write an order and enqueue its job, in one transaction, beside a real worker.
The peers are the enqueue of the job table's first version, with its NOTIFY and without.
"""

import argparse
import os
import re
import statistics
import subprocess
import time
from contextlib import contextmanager
from importlib.resources import files
from multiprocessing import get_context

import psycopg
from server import durable_server

from racekit import queue

TRANSACTION = """
BEGIN;
INSERT INTO orders (total) VALUES (100);
SELECT racekit_enqueue('default', 'receipt', '[{"order": 1}]', NULL, NULL);
COMMIT;
"""
NOTIFY = "PERFORM pg_notify('racekit_jobs', '');"
BASELINE = "without NOTIFY"
# The seconds that a job takes, and the size of a batch.
WORKERS = {"busy worker": (0.01, 1), "worker that keeps up": (0, 500)}


def enqueue_functions():
    """The SQL that replaces the installed function, for each contender."""
    first_version = files("racekit.queue").joinpath("version_1.sql").read_text()
    (function,) = re.findall(r"FUNCTION racekit_enqueue\(.*?END \$\$", first_version, re.DOTALL)
    assert NOTIFY in function
    always = f"CREATE OR REPLACE {function}"
    return {BASELINE: always.replace(NOTIFY, ""), "racekit": None, "always NOTIFY": always}


def work(url, job_seconds, batch_size):
    def handler(job):
        if job_seconds:
            time.sleep(job_seconds)

    # Without NOTIFY only the poll wakes it, and a long one would leave the clients more CPU.
    queue.Worker(url, handler, batch_size=batch_size, poll_seconds=0.005).run()


@contextmanager
def working(url, db, settings):
    worker = get_context("spawn").Process(target=work, args=[url, *settings])
    queue.enqueue(db, "receipt")
    worker.start()
    try:
        while not db.execute("TABLE racekit_history").rowcount:
            assert worker.is_alive(), "the worker did not start"
            time.sleep(0.01)
        yield
    finally:
        worker.terminate()
        worker.join()


def commits_a_second(url, function, worker_settings, options):
    with psycopg.connect(url, autocommit=True) as db:
        queue.install(db)
        db.execute("CREATE TABLE orders (id bigint GENERATED ALWAYS AS IDENTITY, total int)")
        if function:
            db.execute(function)
        db.execute("CHECKPOINT")
        with working(url, db, worker_settings):
            load = f"--client={options.clients}", f"--time={options.seconds}"
            pgbench = ["pgbench", "--no-vacuum", "--file=-", *load, url]
            output = subprocess.check_output(pgbench, input=TRANSACTION, text=True)
        ((orders, jobs),) = db.execute(
            "SELECT (SELECT count(*) FROM orders),"
            " (SELECT count(*) FROM racekit_jobs) + (SELECT count(*) FROM racekit_history)"
        )
    assert jobs == orders + 1, f"{orders} orders left {jobs - 1} jobs"
    return float(re.search(r"tps = ([\d.]+)", output)[1])


def compete(server, worker_settings, options):
    functions = enqueue_functions()
    rates = {name: [] for name in functions}
    with psycopg.connect(server + "postgres", autocommit=True) as admin:
        for _ in range(options.rounds):
            for name, function in functions.items():
                admin.execute("CREATE DATABASE turn")
                rates[name].append(
                    commits_a_second(server + "turn", function, worker_settings, options)
                )
                admin.execute("DROP DATABASE turn WITH (FORCE)")
    return rates


def report(title, rates):
    print(f"\n{title:24}{'commits/s':>10}{'ratio':>8}{'(range)':>14}")
    for name, turns in rates.items():
        # Each turn against the baseline of its own round, since a machine's speed drifts.
        ratios = [rate / base for rate, base in zip(turns, rates[BASELINE], strict=True)]
        spread = f"({min(ratios):.2f}-{max(ratios):.2f})"
        rate, ratio = statistics.median(turns), statistics.median(ratios)
        print(f"  {name:22}{rate:10,.0f}{ratio:8.2f}{spread:>14}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=3, help="the length of each turn")
    parser.add_argument("--clients", type=int, default=32)
    options = parser.parse_args()
    print(f"Load average at the start: {os.getloadavg()[0]:.1f}")
    with durable_server() as server:
        for title, settings in WORKERS.items():
            report(title, compete(server, settings, options))
