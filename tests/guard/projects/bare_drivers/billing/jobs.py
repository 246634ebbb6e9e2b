import procrastinate
from huey import MemoryHuey

huey = MemoryHuey()
deferred = procrastinate.App(connector=procrastinate.SyncPsycopgConnector(min_size=1))


@huey.task()
def send_invoice(invoice_id):
    return invoice_id


@deferred.task(name="collect_payment")
def collect_payment(invoice_id):
    return invoice_id
