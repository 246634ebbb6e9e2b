from django.db import models


class Order(models.Model):
    status = models.CharField(max_length=20, default="new")
    job_id = models.CharField(max_length=50, blank=True)


class Invoice(models.Model):
    total = models.IntegerField(default=0)


class Tag(models.Model):
    pass


class Customer(models.Model):
    name = models.CharField(max_length=50)
    tags = models.ManyToManyField(Tag)
