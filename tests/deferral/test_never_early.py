"""Wherever a transaction is open, `after_commit` waits for it or raises."""

import json
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pymysql
import pytest
from psycopg.conninfo import conninfo_to_dict

import racekit

SCRIPT = Path(__file__).parent / "scripts" / "never_early.py"
DRIVERS = ["psycopg", "psycopg2", "sqlite3", "pymysql", "MySQLdb"]
WRITTEN_IN_C = ["psycopg2", "sqlite3"]
WAITED, TABLE = ["commit", "callback"], "CREATE TABLE IF NOT EXISTS t (id int)"


@pytest.fixture
def run(request, tmp_path):
    def run(case, driver):
        if driver == "sqlite3":
            options = {"database": str(tmp_path / "rows.sqlite3")}
            connection = sqlite3.connect(**options)
        elif "psycopg" in driver:
            scratch = request.getfixturevalue("scratch")
            options, connection = conninfo_to_dict(scratch.conninfo), scratch.connect()
        else:
            pytest.importorskip(driver, reason="mysqlclient is not installed")
            options = request.getfixturevalue("mariadb")
            connection = pymysql.connect(**options)
        with closing(connection):
            connection.cursor().execute(TABLE)
            connection.commit()
        command = [sys.executable, SCRIPT, case, driver, json.dumps(options)]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.split()

    return run


@pytest.mark.parametrize("driver", DRIVERS)
@pytest.mark.parametrize(
    "case",
    [
        "raw_connection",
        "raw_commit_behind_a_session",
        "block_before_its_first_statement",
        "pooled_connection_older_than_install",
    ],
)
def test_it_waits(run, case, driver):
    assert run(case, driver) == WAITED


@pytest.mark.parametrize("driver", DRIVERS)
def test_a_connection_older_than_install(run, driver):
    expected = ["refused", "commit"] if driver in WRITTEN_IN_C else WAITED
    assert run("older_than_install", driver) == [*expected, "callback"]
    assert run("raw_connection_older_than_install", driver) == expected


def test_threads_pools_and_greenlets_started_inside(run):
    assert run("started_inside", "psycopg2") == WAITED * 9


@pytest.fixture
def db(scratch):
    racekit.install()
    with scratch.connect() as connection:
        connection.execute(TABLE)
        connection.commit()
        connection.execute("INSERT INTO t VALUES (1)")
        yield connection


def test_a_pools_thread_does_not_keep_the_transaction_that_started_it(db):
    calls = []
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        db.commit()
        with ThreadPoolExecutor(1) as stranger:
            stranger.submit(db.execute, "INSERT INTO t VALUES (2)").result()
        pool.submit(racekit.after_commit, calls.append, 1).result()
    assert calls == [1]


@pytest.mark.parametrize("writes_itself", [False, True])
def test_a_rollback_spares_the_job_of_a_thread_that_committed_its_own_row(
    db, scratch, writes_itself
):
    def work():
        if writes_itself:
            with scratch.connect() as own:
                own.execute("INSERT INTO t VALUES (2)")
        racekit.after_commit(calls.append, 1)

    calls = []
    with ThreadPoolExecutor(1) as pool:
        pool.submit(work).result()
    assert calls == []
    db.rollback()
    assert bool(calls) is writes_itself
