"""Registers a callback in one unusual way, inside a transaction that writes, and then commits.

It prints what happened in order. Each case has a process, since some patch the interpreter.
"""

import json
import sqlite3
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import psycopg
import psycopg2
import sqlalchemy

import racekit

CASE, DRIVER, OPTIONS = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
INSERT = "INSERT INTO t VALUES (1)"


def connect():
    if DRIVER in ("pymysql", "MySQLdb"):
        return __import__(DRIVER).connect(**OPTIONS)
    return {"psycopg": psycopg, "psycopg2": psycopg2, "sqlite3": sqlite3}[DRIVER].connect(**OPTIONS)


def engine():
    url = {"sqlite3": "sqlite", "pymysql": "mysql+pymysql", "MySQLdb": "mysql+mysqldb"}
    if DRIVER == "sqlite3":
        return sqlalchemy.create_engine(f"sqlite:///{OPTIONS['database']}")
    return sqlalchemy.create_engine(
        url.get(DRIVER, f"postgresql+{DRIVER}") + "://", connect_args=OPTIONS
    )


def register():
    try:
        racekit.after_commit(print, "callback")
    except racekit.UnknownTransactionError:
        print("refused")


def write_register_commit(connection, how=register):
    connection.cursor().execute(INSERT)
    how()
    print("commit")
    connection.commit()


def older_than_install():
    connection = connect()
    racekit.install()
    write_register_commit(connection)
    register()


def raw_connection_older_than_install():
    pooled = engine()
    pooled.connect().close()
    racekit.install()
    write_register_commit(pooled.raw_connection())


def pooled_connection_older_than_install():
    pooled = engine()
    pooled.connect().close()
    racekit.install()
    with pooled.begin() as connection:
        connection.exec_driver_sql(INSERT)
        register()
        print("commit")


def raw_connection():
    write_register_commit(engine().raw_connection())


def raw_commit_behind_a_session():
    from sqlalchemy.orm import Session

    with Session(engine()) as session:
        write_register_commit(session.connection().connection)


def block_before_its_first_statement():
    with connect() as connection:
        register()
        write_register_commit(connection, how=int)


def in_a_thread():
    (thread := threading.Thread(target=register)).start()
    thread.join()


def started_inside():
    import eventlet
    import gevent
    import greenlet

    with ThreadPoolExecutor(1) as executor, ThreadPool(1) as pool:
        executor.submit(int).result()
        for how in (
            in_a_thread,
            lambda: executor.submit(register).result(),
            lambda: executor.submit(in_a_thread).result(),
            lambda: pool.apply(register),
            lambda: pool.map(lambda _: register(), [1]),
            lambda: gevent.spawn(register).get(),
            lambda: gevent.get_hub().threadpool.spawn(register).get(),
            lambda: eventlet.spawn(register).wait(),
            lambda: greenlet.greenlet(register).switch(),
        ):
            write_register_commit(connect(), how)


if "older" not in CASE:
    racekit.install()
globals()[CASE]()
