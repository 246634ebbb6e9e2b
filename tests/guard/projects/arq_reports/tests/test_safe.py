from reporting import orders


async def test_after_block(connection, queue):
    assert await orders.order_after_block(connection, queue)
