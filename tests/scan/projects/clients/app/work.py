import threading

import boto3
import django_rq
from asgiref.sync import async_to_sync
from celery import Celery, Task
from channels.layers import get_channel_layer
from django.db import models, transaction
from django_q.tasks import async_task

Q_CLUSTER = {"orm": "default"}


class Waiting(Task):
    def apply_async(self, *args, **kwargs):
        transaction.on_commit(lambda: Task.apply_async(self, *args, **kwargs))


patient, hasty = Celery(), Celery()
patient.Task = Waiting


class Item(models.Model): ...


@patient.task
def waits(pk): ...


@hasty.task
def hurries(pk): ...


def load(pk):
    return Item.objects.get(pk=pk)


@transaction.atomic
def create():
    pk = Item.objects.create().pk
    waits.delay(pk)
    hurries.delay(pk)  # likely
    async_task(load, pk)
    django_rq.enqueue(load, pk)  # likely
    boto3.client("sqs").send_message(QueueUrl="items", MessageBody=str(pk))  # likely
    async_to_sync(get_channel_layer().group_send)("items", {"pk": pk})  # likely
    threading.Thread(target=load, args=[pk]).start()  # suspect
    threading.Thread(target=print, args=[pk]).start()
