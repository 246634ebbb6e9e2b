from django.db import models
from django.dispatch import Signal

from shop.tasks import sync

settled = Signal()


class InvoiceQuerySet(models.QuerySet):
    def issue(self):
        sync.delay(self.create().pk)  # likely


class Invoice(models.Model):
    objects = InvoiceQuerySet.as_manager()

    def remind(self):
        sync.delay(self.pk)

    def void(self):
        self.save()
        sync.delay(self.pk)  # suspect


class Tag(models.Model): ...


class Customer(models.Model):
    tags = models.ManyToManyField(Tag)


class Note(models.Model):
    customer = models.ForeignKey("shop.Customer", models.CASCADE)

    def save(self, *args, **kwargs):
        is_new = self.pk is None
        super().save(*args, **kwargs)
        if is_new:
            sync.delay(self.pk)  # likely
        else:
            sync.delay(self.pk)  # suspect


class Label(models.Model): ...
