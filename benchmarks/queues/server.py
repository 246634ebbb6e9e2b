"""The PostgreSQL server of the queue benchmarks, which waits for the disk as production does."""

from contextlib import contextmanager
from urllib.parse import quote

from racekit.postgres.account import SystemAccount
from racekit.postgres.binaries import find_installed
from racekit.postgres.cluster import CLUSTER_SUFFIX, Cluster
from racekit.postgres.signals import unwind_on_termination
from racekit.postgres.workspace import workspace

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
    account = SystemAccount.for_server()
    with unwind_on_termination(), workspace(account) as directory:
        cluster = Cluster(find_installed(), directory / f"main{CLUSTER_SUFFIX}", account)
        try:
            cluster.create()
            cluster.start(SETTINGS)
            params = {name: quote(value, safe="") for name, value in cluster.params.items()}
            yield "postgresql://{user}:{password}@{host}:{port}/".format(**params)
        finally:
            cluster.stop()
