"""What every Python contender does around its own library. graphile.mjs does the same.

A contender is a program: `PROGRAM ROLE URL BATCH_SIZE CONCURRENCY [COUNT]`. The roles:

install  creates the tables.
bulk     enqueues COUNT jobs in large calls, and prints the seconds that it took.
trickle  enqueues COUNT jobs one by one, each with the time at which it was sent.
work     runs jobs until its input ends, and then prints what it ran.
"""

import json
import os
import sys
import threading
import time

CHUNK = 10_000
PAUSE_SECONDS = 0.01

_numbers, _delays = [], []


def perform(payload):
    if "sent" in payload:
        _delays.append((time.monotonic_ns() - payload["sent"]) / 1e9)
    else:
        _numbers.append(payload["n"])


def play(install, enqueue_many, enqueue, work):
    role, _, _, _, *rest = sys.argv[1:]
    if role == "install":
        install()
    elif role == "bulk":
        payloads = [{"n": n} for n in range(int(rest[0]))]
        start = time.perf_counter()
        for first in range(0, len(payloads), CHUNK):
            enqueue_many(payloads[first : first + CHUNK])
        print(time.perf_counter() - start)
    elif role == "trickle":
        for _ in range(int(rest[0])):
            enqueue({"sent": time.monotonic_ns()})
            time.sleep(PAUSE_SECONDS)
    else:
        threading.Thread(target=_report_at_end_of_input, daemon=True).start()
        work()


def arguments():
    return sys.argv[2], int(sys.argv[3]), int(sys.argv[4])


def _report_at_end_of_input():
    sys.stdin.read()
    print(json.dumps({"numbers": _numbers, "delays": _delays}), flush=True)
    os._exit(0)
