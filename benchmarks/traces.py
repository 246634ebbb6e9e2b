"""`racekit analyze` on OTLP JSON, beside a Python loop that only parses the spans and groups them.

python benchmarks/traces.py [--spans 1000000] [--rounds 3] [--early 1]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LOOP = """
import collections, json, sys
traces = collections.defaultdict(list)
for line in open(sys.argv[1]):
    for batch in json.loads(line)["resourceSpans"]:
        for scoped in batch["scopeSpans"]:
            for span in scoped["spans"]:
                traces[span["traceId"]].append(%s)
print(len(traces))
"""
# The second shows the cost of parsing alone, since it leaves the garbage collector no work.
LOOPS = {"loop": LOOP % "span", "ids only": LOOP % 'span["spanId"]'}
SPANS_IN_A_TRACE = 10
TRACES_IN_A_BATCH = 50
EPOCH_MS = 1_772_366_400_000
DATABASE = {"db.system.name": "postgresql", "db.namespace": "shop", "server.address": "db"}


def attributes(values):
    return [{"key": key, "value": {"stringValue": str(value)}} for key, value in values.items()]


def story(number, early):
    """The spans of a request and of its job, as Node's instrumentations write them."""

    def span(place, parent, name, kind, start, took, values):
        began = (EPOCH_MS + number * 7 + start) * 10**6
        return {
            "traceId": f"{(number + 1) * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128:032x}",
            "spanId": f"{number << 8 | place:016x}",
            **({"parentSpanId": f"{number << 8 | parent:016x}"} if parent else {}),
            "name": name,
            "kind": kind,
            "startTimeUnixNano": str(began),
            "endTimeUnixNano": str(began + took * 10**6 + 123_456),
            "attributes": attributes(values),
            "droppedAttributesCount": 0,
            "events": [],
            "droppedEventsCount": 0,
            "status": {"code": 0},
            "links": [],
            "droppedLinksCount": 0,
        }

    def query(place, parent, start, text):
        name = f"pg.query:{text.split()[0]} shop"
        return span(place, parent, name, 3, start, 2, DATABASE | {"db.query.text": text})

    job = {"bullmq.queue.name": "mail", "bullmq.job.name": "send_receipt", "bullmq.job.id": number}
    http = {
        "http.request.method": "POST",
        "url.path": f"/orders/{number}/checkout",
        "http.response.status_code": 200,
    }
    last = "SELECT now()" if early else "INSERT INTO mails (ref) VALUES ($1)"
    request = [
        span(2, 1, "pg-pool.connect", 3, 0, 0, DATABASE),
        query(3, 1, 1, "BEGIN"),
        query(4, 1, 4, "UPDATE orders SET status = $1 WHERE id = $2"),
        query(5, 1, 50 if early else 7, "COMMIT"),
        span(6, 1, "add mail.send_receipt", 4, 10, 2, job),
        span(1, 0, "POST", 2, 0, 60, http),
    ]
    run = [
        query(8, 7, 21, "SELECT id, status FROM orders WHERE id = $1"),
        query(9, 7, 25, last),
        span(10, 7, "complete mail", 1, 28, 1, job),
        span(7, 6, "process mail", 5, 20, 10, job),
    ]
    return request, run


def write_traces(path, jobs, early):
    with path.open("w") as file:
        for first in range(0, jobs, TRACES_IN_A_BATCH):
            numbers = range(first, first + TRACES_IN_A_BATCH)
            sides = zip(*(story(number, number % 100 < early) for number in numbers), strict=True)
            for service, side in zip(("web", "worker"), sides, strict=True):
                resource = {"service.name": service, "telemetry.sdk.language": "nodejs"}
                spans = [span for trace in side for span in trace]
                batch = {
                    "resource": {"attributes": attributes(resource)},
                    "scopeSpans": [{"scope": {"name": "shop"}, "spans": spans}],
                }
                print(json.dumps({"resourceSpans": [batch]}, separators=(",", ":")), file=file)


def run(command):
    """The command's output, and its seconds, CPU seconds and peak gigabytes."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        output = process.stdout.read()
        _, _, usage = os.wait4(process.pid, 0)
    cpu = usage.ru_utime + usage.ru_stime
    return json.loads(output), (time.perf_counter() - start, cpu, usage.ru_maxrss / 2**20)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spans", type=int, default=1_000_000, help="a multiple of 1,000")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--early", type=int, default=1, help="the percentage of jobs that are")
    options = parser.parse_args()
    racekit = Path(sys.executable).with_name("racekit")
    jobs, costs = options.spans // SPANS_IN_A_TRACE, {name: [] for name in ("racekit", *LOOPS)}
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "traces.jsonl")
        write_traces(path, jobs, options.early)
        print(f"{options.spans:,} spans, {path.stat().st_size / 1e6:,.0f} MB")
        for _ in range(options.rounds):
            found, cost = run([racekit, "analyze", path, "--json"])
            kinds = [finding["kind"] for finding in found["findings"]]
            assert kinds == ["early"] * (jobs * options.early // 100)
            assert (found["summary"]["jobs"], found["summary"]["undecided"]) == (jobs, {})
            costs["racekit"].append(cost)
            for name, source in LOOPS.items():
                traces, cost = run([sys.executable, "-c", source, path])
                assert traces == jobs
                costs[name].append(cost)
    for name, rounds in costs.items():
        seconds, cpu, memory = map(statistics.median, zip(*rounds, strict=True))
        print(f"{name:8} {seconds:5.1f} s, {cpu:5.1f} CPU s, peak memory {memory:.2f} GB")


if __name__ == "__main__":
    main()
