from celery import Task, shared_task
from django.db import transaction


class Patient(Task):
    def apply_async(self, *args, **kwargs):
        transaction.on_commit(lambda: super(Patient, self).apply_async(*args, **kwargs))


def instrumented(**options):
    def decorate(function):
        @shared_task(**options)
        def run(*args):
            return function(*args)

        return run

    return decorate


@shared_task
def ship(order_id): ...


@shared_task(base=Patient)
def bill(order_id): ...


@instrumented(queue="mail")
def mail(order_id): ...


class Archive(Task):
    def run(self, order_id): ...
