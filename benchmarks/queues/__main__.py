"""The job table against other PostgreSQL queues. Run `python benchmarks/queues`; needs npm."""

import argparse
import statistics
import tempfile
from contextlib import contextmanager
from operator import truediv
from urllib.parse import quote

import psycopg
from contenders import PAIRS, everyone
from trial import Figures, measure

from racekit.lab.servers.account import Account
from racekit.lab.servers.binaries import find_installed
from racekit.lab.servers.cluster import Cluster
from racekit.lab.servers.signals import unwind_on_termination
from racekit.lab.servers.sources import CLUSTER_SUFFIX
from racekit.lab.servers.workspace import workspace

SETTINGS = {
    "fsync": "on",
    "synchronous_commit": "on",
    "shared_buffers": "256MB",
    # Graphile's pools take 25 connections a process.
    "max_connections": "300",
    # A turn lasts seconds, so autovacuum would fall on one contender by chance.
    "autovacuum": "off",
}


@contextmanager
def durable_server():
    """Yields a URL that lacks only the database's name."""
    account = Account.for_server()
    with unwind_on_termination(), workspace(account) as directory:
        cluster = Cluster(find_installed(), directory / f"main{CLUSTER_SUFFIX}", account)
        try:
            cluster.create()
            cluster.start(SETTINGS)
            params = {name: quote(value, safe="") for name, value in cluster.params.items()}
            yield "postgresql://{user}:{password}@{host}:{port}/".format(**params)
        finally:
            cluster.stop()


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
