from django.db import models


class Sack(models.Model):
    note = models.TextField(default="")
