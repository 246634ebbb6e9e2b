"""What the recorder adds to a transaction that enqueues nothing."""

import statistics
import time

import django
import psycopg
from django.conf import settings
from django.db import connections, transaction
from psycopg.conninfo import conninfo_to_dict

from racekit import recorder
from racekit.postgres.sources import open_server

ROUNDS, WARM_UP, TRANSACTIONS = 60, 30, 150
SELECT = "SELECT status FROM orders WHERE id = %s"
UPDATE = "UPDATE orders SET status = %s WHERE id = %s"


def with_django(alias):
    with transaction.atomic(alias), connections[alias].cursor() as cursor:
        cursor.execute(SELECT, [1])
        cursor.execute(UPDATE, ["paid", 1])


def with_psycopg(driver):
    with driver.transaction():
        driver.execute(SELECT, [1])
        driver.execute(UPDATE, ["paid", 1])


def microseconds(run):
    """Of this process's CPU, and of the wall clock, for each transaction."""
    # The interpreter specializes afresh once a library has been patched.
    for _ in range(WARM_UP):
        run()
    cpu, wall = time.process_time(), time.perf_counter()
    for _ in range(TRANSACTIONS):
        run()
    spent = time.process_time() - cpu, time.perf_counter() - wall
    return [seconds / TRANSACTIONS * 1e6 for seconds in spent]


def compare(name, run):
    """In turn, so that a noisy machine treats both alike."""
    pairs = []
    for _ in range(ROUNDS):
        without = microseconds(run)
        recorder.record()
        pairs.append((without, microseconds(run)))
        recorder.stop()
    for index, clock in enumerate(("CPU", "wall")):
        base = statistics.median(off[index] for off, _ in pairs)
        added = statistics.median(on[index] - off[index] for off, on in pairs)
        print(f"{name:15} {clock:5} {base:6.0f} µs without, {added:+6.1f} µs with it")


def main():
    with open_server() as server, server.scratch() as scratch:
        options = conninfo_to_dict(scratch.conninfo)
        database = {"ENGINE": "django.db.backends.postgresql", "NAME": options.pop("dbname")}
        # With no server to wait for, other processes get no turn in which to spoil the caches.
        in_memory = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
        settings.configure(
            DATABASES={"default": database | {"OPTIONS": options}, "sqlite": in_memory}
        )
        django.setup()
        with connections["sqlite"].cursor() as cursor:
            cursor.execute("CREATE TABLE orders AS SELECT 1 AS id, 'pending' AS status")
        with psycopg.connect(scratch.conninfo, autocommit=True) as driver:
            driver.execute("CREATE UNLOGGED TABLE orders (id int PRIMARY KEY, status text)")
            driver.execute("INSERT INTO orders VALUES (1, 'pending')")
            print(f"BEGIN, SELECT, UPDATE, COMMIT: medians of {ROUNDS} rounds of {TRANSACTIONS}")
            compare("Django", lambda: with_django("default"))
            compare("Django, SQLite", lambda: with_django("sqlite"))
            compare("psycopg", lambda: with_psycopg(driver))
        connections.close_all()


if __name__ == "__main__":
    main()
