"""What becomes of a waiting callback when its process ends or forks."""

import multiprocessing
import os
import sys

import psycopg

import racekit

CASE, CONNINFO = sys.argv[1:]
left_open = []


def wait_behind(sql, job="job"):
    left_open.append(connection := psycopg.connect(CONNINFO))
    connection.execute(sql)
    racekit.after_commit(print, job, flush=True)
    return connection


def process_ends():
    wait_behind("SELECT md5('a')")
    print("last line")


def process_ends_with_a_write_open():
    wait_behind("SELECT put()")
    print("last line")


def multiprocessing_child_ends():
    child = multiprocessing.get_context("fork").Process(target=wait_behind, args=["SELECT 1"])
    child.start()
    child.join()
    print("joined")


def fork():
    parents = wait_behind("INSERT INTO t VALUES (1)", "parent's job")
    if not os.fork():
        wait_behind("INSERT INTO t VALUES (2)", "child's job").commit()
        sys.exit()
    os.wait()
    parents.commit()


racekit.install()
globals()[CASE]()
