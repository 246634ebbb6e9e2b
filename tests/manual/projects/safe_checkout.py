from django.db import transaction

from shop.tasks import send_receipt


def checkout(order):
    order.save()
    transaction.on_commit(lambda: send_receipt.delay(order.id))


# BLOCK: enqueued_jobs.assert_none
