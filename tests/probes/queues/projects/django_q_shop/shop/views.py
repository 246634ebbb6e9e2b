from functools import partial

from django.db import transaction
from django_q.tasks import AsyncTask, Chain, Iter, async_chain, async_iter, async_task, schedule

from shop.models import Order
from shop.tasks import ship

WAYS = {
    "async_task": lambda key: async_task("shop.tasks.ship", key),
    "AsyncTask": lambda key: AsyncTask(ship, key).run(),
    "async_chain": lambda key: async_chain([(ship, (key,))]),
    "Chain": lambda key: Chain([(ship, (key,))]).run(),
    "async_iter": lambda key: async_iter(ship, [key]),
    "Iter": lambda key: Iter(ship, [key]).run(),
    "schedule": lambda key: schedule("shop.tasks.ship", key),
    "on_commit": lambda key: transaction.on_commit(partial(async_task, ship, key)),
}


@transaction.atomic
def checkout(way):
    order = Order.objects.create()
    # If its own alias is in autocommit mode, the ORM broker closes every other connection.
    with transaction.atomic("other"):
        WAYS[way](order.pk)
