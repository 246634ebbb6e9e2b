from billing import with_asyncpg, with_psycopg, with_psycopg2, with_sqlite


def test_psycopg_block(connection, queued):
    with_psycopg.bill_in_block(connection)
    assert queued() == 1


def test_psycopg_block_after_a_query(plain_connection, queued):
    with_psycopg.bill_after_query_and_block(plain_connection)
    assert queued() == 1


def test_psycopg_rollback(plain_connection, queued):
    with_psycopg.bill_and_roll_back(plain_connection)
    assert queued() == 1


async def test_psycopg_async_block(async_connection, queued):
    await with_psycopg.bill_async(async_connection)
    assert queued() == 1


def test_psycopg2_block(psycopg2_connection, queued):
    with_psycopg2.bill_in_block(psycopg2_connection)
    assert queued() == 1


def test_sqlite_block(sqlite_connection, queued):
    with_sqlite.bill_in_block(sqlite_connection)
    assert queued() == 1


async def test_asyncpg_block(asyncpg_connection, queued):
    await with_asyncpg.bill_in_block(asyncpg_connection)
    assert queued() == 1


def test_procrastinate_on_its_own_pool(connection):
    assert with_psycopg.collect_through_pool(connection)


async def test_pgqueuer_on_its_own_pool(asyncpg_connection, pool):
    assert await with_asyncpg.dun_through_pool(asyncpg_connection, pool)


def test_watched_http_request(connection, webhook_url):
    assert with_psycopg.bill_and_call_webhook(connection, webhook_url).status_code == 204
