"""Jobs of every queue but Celery."""

from huey.contrib import djhuey
from procrastinate.contrib.django import app as procrastinate

try:
    from django.tasks import task
except ImportError:
    from django_tasks import task


def export_order(order_id):
    return order_id


@djhuey.task()
def index_order(order_id):
    return order_id


@djhuey.on_commit_task()
def index_committed_order(order_id):
    return order_id


@task()
def archive_order(order_id):
    return order_id


@task(backend="immediate")
def score_order(order_id):
    return order_id


@procrastinate.task(name="bill_order")
def bill_order(order_id):
    return order_id
