"""Runs `racekit scan` as a user would, on a small shop."""

import json
import subprocess
import sys

TASKS = """\
from celery import shared_task


@shared_task
def send_receipt(order_id): ...


@shared_task
def pack(order_id): ...
"""
MODELS = """\
from django.db import models


class Order(models.Model):
    status = models.TextField()
"""
MAIL = """\
from shop.tasks import send_receipt


def notify(order):
    send_receipt.delay(order.pk)
"""
VIEWS = """\
from django.db import transaction

from shop.mail import notify
from shop.models import Order


def pay():
    with transaction.atomic():
        order = Order.objects.create(status="paid")
        notify(order)
"""
RECEIVER = """\
from django.db.models.signals import post_save
from django.dispatch import receiver

from shop.models import Order
from shop.tasks import pack


@receiver(post_save, sender=Order)
def saved(instance, **_):
    pack.delay(instance.pk)
"""


class Shop:
    def __init__(self, root):
        self.root = root
        self.write("pyproject.toml", "")
        modules = {"__init__": "", "tasks": TASKS, "models": MODELS, "mail": MAIL, "views": VIEWS}
        for name, text in modules.items():
            self.write(f"shop/{name}.py", text)

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")

    def read(self, name):
        return (self.root / name).read_text("utf-8")

    def edit(self, name, old, new):
        assert old in self.read(name)
        self.write(name, self.read(name).replace(old, new))

    def run(self, *arguments, status):
        done = subprocess.run(
            [sys.executable, "-m", *map(str, arguments)],
            cwd=self.root,
            capture_output=True,
            text=True,
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == status, done.stdout + done.stderr
        done.words = " ".join((done.stdout + done.stderr).split())
        return done

    def scan(self, *arguments, status):
        return self.run("racekit", "scan", *arguments, status=status)

    def json(self, *arguments, status):
        return json.loads(self.scan(*arguments, "--json", status=status).stdout)
