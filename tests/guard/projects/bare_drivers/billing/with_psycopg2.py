from billing.jobs import send_invoice


def add_invoice(connection):
    with connection.cursor() as cursor:
        cursor.execute("INSERT INTO invoices DEFAULT VALUES RETURNING id")
        return cursor.fetchone()[0]


def bill_in_block(connection):
    with connection:
        send_invoice(add_invoice(connection))


def bill_after_block(connection):
    with connection:
        invoice_id = add_invoice(connection)
    send_invoice(invoice_id)
