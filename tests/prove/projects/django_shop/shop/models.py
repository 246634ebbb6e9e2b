from django.db import models


class Order(models.Model):
    status = models.TextField(default="pending")
    price = models.IntegerField(default=100)
    changed_at = models.DateTimeField(auto_now=True)


class Receipt(models.Model):
    order = models.ForeignKey(Order, models.CASCADE)
    price = models.IntegerField()
    token = models.TextField()
    made_at = models.DateTimeField(auto_now_add=True)
