from functools import partial

from celery import Celery, Task
from django.db import transaction

from yard.models import Crate

app = Celery(broker="memory://localhost")


@app.task
def weigh(key):
    return Crate.objects.get(pk=key)


class AfterCommit(Task):
    def apply_async(self, *args, **options):
        transaction.on_commit(partial(super().apply_async, *args, **options))


@app.task(base=AfterCommit)
def weigh_after_commit(pk):
    pass


@app.task
def weigh_from_replica(pk):
    return Crate.objects.using("replica").get(pk=pk)


@app.task(bind=True)
def weigh_by_own_id(self):
    return _crate_of(self)


def _crate_of(task):
    return Crate.objects.get(task_id=task.request.id)


@app.task(bind=True)
def log_own_id(self):
    print(self.request.id, Crate.objects.count())
