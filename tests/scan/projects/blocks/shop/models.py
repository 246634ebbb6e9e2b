from django.db import models


class Order(models.Model):
    status = models.CharField(max_length=10)
    task_id = models.CharField(max_length=40)
