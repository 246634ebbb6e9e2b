from django.db.models.signals import m2m_changed, post_delete, post_save
from django.dispatch import receiver

from shop.models import Customer
from shop.tasks import sync_customer


@receiver(post_save, sender=Customer)
def customer_saved(instance, **kwargs):
    sync_customer.delay(instance.pk)


@receiver(post_delete, sender=Customer)
def customer_deleted(instance, **kwargs):
    sync_customer.delay(instance.pk)


@receiver(m2m_changed, sender=Customer.tags.through)
def tags_changed(instance, action, **kwargs):
    if action == "post_add":
        sync_customer.delay(instance.pk)


def register(name):
    Customer.objects.create(name=name)


def find_or_register(name):
    Customer.objects.get_or_create(name=name)


def rename(customer, name):
    Customer.objects.update_or_create(pk=customer.pk, defaults={"name": name})


def forget(customer):
    customer.delete()


def label(customer, tag):
    customer.tags.add(tag)
