import uuid

from django.db import models


class Book(models.Model):
    state = models.CharField(max_length=20, default="shelved")
    label = models.UUIDField(default=uuid.uuid4)


class Hold(models.Model):
    book_number = models.IntegerField()


class Branch(models.Model):
    name = models.CharField(max_length=20, default="Central")
