from django.db import models
from django.dispatch import Signal

relabelled = Signal()


class Crate(models.Model):
    name = models.TextField(default="")
    task_id = models.TextField(default="")


class Audit(models.Model):
    pass


class Label(models.Model):
    def save(self, **options):
        super().save(**options)
        relabelled.send(Label, label=self)
