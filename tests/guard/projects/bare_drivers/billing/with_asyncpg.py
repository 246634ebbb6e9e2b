from pgqueuer import Queries

from billing.jobs import send_invoice


async def add_invoice(connection):
    return await connection.fetchval("INSERT INTO invoices DEFAULT VALUES RETURNING id")


async def bill_in_block(connection):
    async with connection.transaction():
        send_invoice(await add_invoice(connection))


async def bill_after_block(connection):
    async with connection.transaction():
        invoice_id = await add_invoice(connection)
    send_invoice(invoice_id)


async def dun_through_pool(connection, pool):
    async with connection.transaction():
        payload = b"%d" % await add_invoice(connection)
        return await Queries.from_asyncpg_pool(pool).enqueue("dun", payload)


async def dun_on_same_connection(connection):
    async with connection.transaction():
        payload = b"%d" % await add_invoice(connection)
        return await Queries.from_asyncpg_connection(connection).enqueue("dun", payload)
