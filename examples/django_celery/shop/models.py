from django.db import models


class Order(models.Model):
    email = models.EmailField()
    address = models.TextField()
    status = models.CharField(max_length=10, default="pending")


class Reservation(models.Model):
    order = models.OneToOneField(Order, models.CASCADE)


class Receipt(models.Model):
    order = models.OneToOneField(Order, models.CASCADE)


class Label(models.Model):
    order = models.ForeignKey(Order, models.CASCADE)
    address = models.TextField()
