"""Paths that the source rules out, or makes doubtful."""

from celery import shared_task
from django.conf import settings
from django.db import models, transaction
from django.db.models.signals import post_save
from django.dispatch import Signal, receiver

from shop.models import Label
from shop.tasks import sync


class Scan(models.Model):
    filed = Signal()

    def save(self, *args, extract=False, **kwargs):
        super().save(*args, **kwargs)
        if extract:
            sync.delay(self.pk)  # suspect


@receiver(Scan.filed)
def when_filed(sender, **kwargs):
    sync.delay(sender.pk)  # likely


@transaction.atomic
def file_a_scan():
    Scan.filed.send(sender=Scan.objects.create())


def start(pk, at_once=False, dry_run=False):
    if at_once:
        sync.delay(pk)  # suspect
    if dry_run:
        return
    sync.delay(pk)  # likely


@transaction.atomic
def passes_options_on(**options):
    start(Label.objects.create().pk, **options)


class Page(models.Model):
    @transaction.atomic
    def archive(self):
        self.save()
        self.archived()

    def archived(self): ...


class PublicPage(Page):
    def archived(self):
        sync.delay(self.pk)  # suspect


class Loud:
    def close(self):
        sync.delay(1)


class Quiet(Loud):
    @transaction.atomic
    def close(self):
        Label.objects.create()
        super(Loud, self).close()


@receiver(post_save, sender=Page)
def when_linked(instance, **kwargs):
    label = None
    if instance.link.startswith("label:"):
        label = Label.objects.get(name=instance.link)
    if label:
        sync.delay(label.pk)  # suspect


def on_a_replica():
    with transaction.atomic(using=settings.REPLICA):
        sync.delay(Label.objects.create().pk)  # suspect


@transaction.atomic
def for_an_older_django():
    label = Label.objects.create()
    if hasattr(transaction, "on_commit"):
        transaction.on_commit(lambda: sync.delay(label.pk))
    else:
        sync.delay(label.pk)


@shared_task
def every_night():
    for label in Label.objects.all():
        transaction.on_commit(lambda: sync.delay(label.pk))  # noqa: B023  # suspect
