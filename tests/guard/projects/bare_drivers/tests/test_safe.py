from psycopg.pq import TransactionStatus

import racekit
from billing import with_asyncpg, with_psycopg, with_psycopg2, with_sqlite


def test_psycopg_after_block(connection, queued):
    with_psycopg.bill_after_block(connection)
    assert queued() == 1


def test_psycopg_only_reads(connection, queued):
    with_psycopg.resend(connection)
    assert queued() == 1


def test_racekit_after_commit(connection, queued):
    if connection.info.transaction_status is TransactionStatus.INTRANS:
        racekit.ignore_transaction(connection)
    with_psycopg.bill_after_commit(connection)
    assert queued() == 1


def test_psycopg2_after_block(psycopg2_connection, queued):
    with_psycopg2.bill_after_block(psycopg2_connection)
    assert queued() == 1


def test_sqlite_after_block(sqlite_connection, queued):
    with_sqlite.bill_after_block(sqlite_connection)
    assert queued() == 1


async def test_asyncpg_after_block(asyncpg_connection, queued):
    await with_asyncpg.bill_after_block(asyncpg_connection)
    assert queued() == 1


def test_procrastinate_on_the_same_connection(connection):
    assert with_psycopg.collect_on_same_connection(connection)


async def test_pgqueuer_on_the_same_connection(asyncpg_connection):
    assert await with_asyncpg.dun_on_same_connection(asyncpg_connection)
