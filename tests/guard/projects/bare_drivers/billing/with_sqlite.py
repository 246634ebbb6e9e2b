from billing.jobs import send_invoice


def add_invoice(connection):
    return connection.execute("INSERT INTO invoices DEFAULT VALUES").lastrowid


def bill_in_block(connection):
    with connection:
        send_invoice(add_invoice(connection))


def bill_after_block(connection):
    with connection:
        invoice_id = add_invoice(connection)
    send_invoice(invoice_id)
