import asyncio

from taskiq import InMemoryBroker, SimpleRetryMiddleware

from tests.probes.queues.rigs.common import MODE, body

broker = InMemoryBroker(await_inplace=MODE == "inline").with_middlewares(SimpleRetryMiddleware())


@broker.task(retry_on_error=MODE != "inline", max_retries=2)
async def receipt(value):
    body(value)


mock_point = receipt, "kiq"


async def send(value):
    await receipt.kiq(value)


async def send_later(value):
    await receipt.kicker().with_labels(delay=600).kiq(value)


async def work(wait):
    while pending := [task for task in broker._running_tasks if not task.done()]:
        await asyncio.wait(pending)
