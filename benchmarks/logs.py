"""`racekit analyze` on JSON Lines, beside two programs that apply only "started before committed".

python benchmarks/logs.py [--jobs 500000] [--rounds 3] [--tenfold]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path

from timing import medians

LOOP = """
import json, sys
from datetime import datetime
requests, started, committed = {}, {}, {}
for line in open(sys.argv[1]):
    record = json.loads(line)
    if record["event"] == "receipt_enqueued":
        requests[record["task_id"]] = record["request_id"]
    elif record["event"] == "task_started":
        started.setdefault(record["task_id"], datetime.fromisoformat(record["timestamp"]))
    elif record["event"] == "checkout_committed":
        committed[record["request_id"]] = datetime.fromisoformat(record["timestamp"])
print(sum(start < committed[requests[job]] for job, start in started.items()))
"""
QUERY = """
import duckdb, sys
print(duckdb.execute('''
    WITH log AS MATERIALIZED (FROM read_ndjson(?, columns = {
        event: 'VARCHAR', timestamp: 'TIMESTAMP', task_id: 'VARCHAR', request_id: 'VARCHAR'
    }) WHERE event IN ('receipt_enqueued', 'task_started', 'checkout_committed'))
    SELECT count(*) FROM log AS e JOIN log AS s USING (task_id)
    JOIN log AS c ON c.request_id = e.request_id
    WHERE e.event = 'receipt_enqueued' AND s.event = 'task_started'
        AND c.event = 'checkout_committed' AND s.timestamp < c.timestamp
''', [sys.argv[1]]).fetchone()[0])
"""


def story(number):
    """Six lines. One job in a hundred is early."""
    early = number % 100 == 0
    request = f'"request_id": "{number:08x}-e21b-4bdc-aa76-f1a6741b8908"'
    task = f'"task_id": "{number:08x}-5e7b-4402-b60c-bd7f155c1a72", "task_name": "send_receipt"'
    write = ("order_marked_paid", f'{request}, "status": "paid", "in_atomic_block": true')
    enqueue = ("receipt_enqueued", f'{request}, {task}, "in_atomic_block": {json.dumps(early)}')
    commit = ("checkout_committed", request)
    run = [
        ("task_started", task),
        ("order_loaded", f'{task}, "status": "{"pending" if early else "paid"}"'),
        ("receipt_skipped" if early else "receipt_sent", task),
    ]
    return [write, enqueue, *run, commit] if early else [write, commit, enqueue, *run]


def write_log(path, jobs):
    clock, tick = datetime.fromisoformat("2025-03-01"), timedelta(microseconds=1237)
    with path.open("w") as log:
        for number in range(jobs):
            for event, fields in story(number):
                clock += tick
                log.write(
                    f'{{"timestamp": "{clock.isoformat(timespec="microseconds")}Z", '
                    f'"level": "info", "event": "{event}", "order_id": {number}, {fields}}}\n'
                )


def analyze(path, jobs):
    """Checks the findings, and returns the command's use of the machine."""
    command = [Path(sys.executable).with_name("racekit"), "analyze", path, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        findings = json.load(process.stdout)["findings"]
        _, _, usage = os.wait4(process.pid, 0)
    assert [(f["kind"], f["certainty"]) for f in findings] == [("early", "proven")] * (jobs // 100)
    return usage


def rival(source, path, jobs):
    assert int(subprocess.check_output([sys.executable, "-c", source, path])) == jobs // 100


def measure(path, jobs):
    write_log(path, jobs)
    start = time.perf_counter()
    usage = analyze(path, jobs)
    seconds = time.perf_counter() - start
    print(
        f"{jobs * 6:,} lines: {seconds:.1f} s, {usage.ru_utime + usage.ru_stime:.1f} CPU s, "
        f"peak memory {usage.ru_maxrss / 2**20:.2f} GB"
    )
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=500_000, help="a multiple of 100")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tenfold", action="store_true", help="needs about 10 GB of disk")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        path, jobs = Path(directory, "app.jsonl"), options.jobs
        measure(path, jobs)
        times = medians(
            options.rounds,
            racekit=lambda: analyze(path, jobs),
            loop=lambda: rival(LOOP, path, jobs),
            query=lambda: rival(QUERY, path, jobs),
        )
        for name, seconds in times.items():
            print(
                f"{name:8} {seconds:5.2f} s  {times['loop'] / seconds:4.1f} times the loop's speed"
            )
        if options.tenfold:
            print(f"{measure(path, jobs * 10) / times['racekit']:.1f} times as long")


if __name__ == "__main__":
    main()
