async def add_report(connection):
    cursor = await connection.execute("INSERT INTO reports DEFAULT VALUES RETURNING id")
    return (await cursor.fetchone())[0]


async def order_in_block(connection, queue):
    async with connection.transaction():
        return await queue.enqueue_job("render", await add_report(connection))


async def order_for_later(connection, queue):
    async with connection.transaction():
        return await queue.enqueue_job("render", await add_report(connection), _defer_by=30)


async def order_after_block(connection, queue):
    async with connection.transaction():
        report_id = await add_report(connection)
    return await queue.enqueue_job("render", report_id)
