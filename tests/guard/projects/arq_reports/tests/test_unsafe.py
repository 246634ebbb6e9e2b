from unittest import mock

from reporting import orders


async def test_in_block(connection, queue):
    assert await orders.order_in_block(connection, queue)


async def test_deferred_by_some_seconds(connection, queue):
    assert await orders.order_for_later(connection, queue)


async def test_mocked_enqueue_job(connection, queue):
    with mock.patch.object(queue, "enqueue_job") as enqueue_job:
        await orders.order_in_block(connection, queue)
    enqueue_job.assert_awaited_once()
