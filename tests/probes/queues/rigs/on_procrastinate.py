from procrastinate import App, PsycopgConnector, RetryStrategy

from tests.probes.queues.rigs.common import CONNINFO, body

app = App(connector=PsycopgConnector(conninfo=CONNINFO, min_size=1))


@app.task(retry=RetryStrategy(max_attempts=1))
def receipt(value):
    body(value)


mock_point = receipt, "defer_async"


async def prepare():
    await app.open_async()
    await app.schema_manager.apply_schema_async()


async def send(value):
    await receipt.defer_async(value=value)


async def send_later(value):
    await receipt.configure(schedule_in={"minutes": 10}).defer_async(value=value)


async def work(wait):
    await app.run_worker_async(wait=False, listen_notify=False, install_signal_handlers=False)
