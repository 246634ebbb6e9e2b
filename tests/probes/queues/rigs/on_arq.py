from arq import ArqRedis, Retry, Worker, func

from tests.probes.queues.rigs.common import REDIS_URL, body

pool = ArqRedis.from_url(REDIS_URL)
mock_point = pool, "enqueue_job"


async def receipt(context, value):
    try:
        body(value)
    except ValueError:
        if context["job_try"] == 1:
            raise Retry from None
        raise


async def send(value):
    await pool.enqueue_job("receipt", value)


async def send_twice(value):
    for _ in range(2):
        await pool.enqueue_job("receipt", value, _job_id="once")


async def send_later(value):
    await pool.enqueue_job("receipt", value, _defer_by=600)


async def work(wait):
    worker = Worker([func(receipt)], redis_pool=pool, burst=True, poll_delay=0.01, max_jobs=1)
    await worker.main()
