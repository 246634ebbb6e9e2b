"""What the recorder adds to a PostgreSQL transaction that enqueues nothing."""

import statistics
import time

import django
import psycopg
from django.conf import settings
from django.db import connection, transaction
from psycopg.conninfo import conninfo_to_dict

from racekit.guard import recorder
from racekit.lab.servers import open_server

ROUNDS, TRANSACTIONS = 60, 200
SELECT = "SELECT status FROM orders WHERE id = %s"
UPDATE = "UPDATE orders SET status = %s WHERE id = %s"


def with_django():
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute(SELECT, [1])
        cursor.execute(UPDATE, ["paid", 1])


def with_psycopg(driver):
    with driver.transaction():
        driver.execute(SELECT, [1])
        driver.execute(UPDATE, ["paid", 1])


def microseconds(run):
    """Of this process's CPU, and of the wall clock, for each transaction."""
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
        print(f"{name:8} {clock:5} {base:6.0f} µs without, {added:+6.1f} µs with the recorder")


def main():
    with open_server() as server, server.scratch() as scratch:
        options = conninfo_to_dict(scratch.conninfo)
        database = {"ENGINE": "django.db.backends.postgresql", "NAME": options.pop("dbname")}
        settings.configure(DATABASES={"default": database | {"OPTIONS": options}})
        django.setup()
        with psycopg.connect(scratch.conninfo, autocommit=True) as driver:
            driver.execute("CREATE UNLOGGED TABLE orders (id int PRIMARY KEY, status text)")
            driver.execute("INSERT INTO orders VALUES (1, 'pending')")
            print(f"BEGIN, SELECT, UPDATE, COMMIT: medians of {ROUNDS} rounds of {TRANSACTIONS}")
            compare("Django", with_django)
            compare("psycopg", lambda: with_psycopg(driver))
        connection.close()


if __name__ == "__main__":
    main()
