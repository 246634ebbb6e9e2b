import httpx

from billing.jobs import collect_payment, send_invoice
from racekit import after_commit


def add_invoice(connection):
    return connection.execute("INSERT INTO invoices DEFAULT VALUES RETURNING id").fetchone()[0]


def bill_in_block(connection):
    with connection.transaction():
        send_invoice(add_invoice(connection))


def bill_after_block(connection):
    with connection.transaction():
        invoice_id = add_invoice(connection)
    send_invoice(invoice_id)


def bill_after_query_and_block(connection):
    connection.execute("SELECT count(*) FROM invoices")
    with connection.transaction():
        invoice_id = add_invoice(connection)
    send_invoice(invoice_id)
    connection.commit()


def bill_and_roll_back(connection):
    send_invoice(add_invoice(connection))
    connection.rollback()


def bill_after_commit(connection):
    with connection.transaction():
        after_commit(send_invoice, add_invoice(connection), using=connection)


def resend(connection):
    with connection.transaction():
        send_invoice(connection.execute("SELECT max(id) FROM invoices").fetchone()[0])


def collect_through_pool(connection):
    with connection.transaction():
        return collect_payment.defer(invoice_id=add_invoice(connection))


def collect_on_same_connection(connection):
    with connection.transaction():
        invoice_id = add_invoice(connection)
        return collect_payment.configure(connection=connection).defer(invoice_id=invoice_id)


def bill_and_call_webhook(connection, url):
    with connection.transaction():
        return httpx.post(url, json={"invoice": add_invoice(connection)}, trust_env=False)


async def bill_async(connection):
    async with connection.transaction():
        cursor = await connection.execute("INSERT INTO invoices DEFAULT VALUES RETURNING id")
        send_invoice((await cursor.fetchone())[0])
