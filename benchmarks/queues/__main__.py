"""The job table against other PostgreSQL queues. Run `python benchmarks/queues`; needs npm."""

import argparse
import statistics
import tempfile
from operator import truediv

import psycopg
from contenders import PAIRS, everyone
from server import durable_server
from trial import Figures, measure


def compete(contenders, server, rounds, processes):
    samples = {contender.name: [] for contender in contenders}
    with psycopg.connect(server + "postgres", autocommit=True) as admin:
        for _ in range(rounds):
            for contender in contenders:
                admin.execute("CREATE DATABASE turn")
                samples[contender.name].append(measure(contender, server + "turn", processes))
                admin.execute("DROP DATABASE turn WITH (FORCE)")
    return samples


def report(samples):
    medians = {
        name: Figures(*map(statistics.median, zip(*turns, strict=True)))
        for name, turns in samples.items()
    }
    print(f"{'':30}{'jobs/s':>9}{'(range)':>20}{'enqueued/s':>12}{'latency':>11}")
    for name, (processed, enqueued, latency) in medians.items():
        rates = [turn.processed for turn in samples[name]]
        spread = f"({min(rates):,.0f}-{max(rates):,.0f})"
        print(f"{name:30}{processed:9,.0f}{spread:>20}{enqueued:12,.0f}{latency * 1000:8.2f} ms")
    print("\nAs a multiple of Graphile Worker's figure in the same mode:")
    for ours, theirs in PAIRS.items():
        if ours in medians and theirs in medians:
            rate, bulk, latency = map(truediv, medians[ours], medians[theirs])
            print(f"{ours:30}{rate:8.2f}x{bulk:31.2f}x{latency:10.2f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--processes", type=int, default=2, help="workers for each contender")
    parser.add_argument("--only", nargs="+", default=[""], help="parts of contenders' names")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, durable_server() as server:
        chosen = [c for c in everyone(folder) if any(part in c.name for part in options.only)]
        report(compete(chosen, server, options.rounds, options.processes))
