from django.db import transaction
from django.db.models.signals import m2m_changed, post_delete, post_save
from django.dispatch import receiver

from shop.models import Customer, Tag, settled
from shop.tasks import sync


@receiver(post_save, sender=Customer)
def customer_saved(sender, instance, created, **kwargs):
    if created:
        sync.delay(instance.pk)  # suspect
    elif instance.tracker.has_changed("email"):
        sync.delay(instance.pk)  # likely
    elif instance.tracker.has_changed("phone"):
        sync.delay(instance.pk)  # suspect
    transaction.on_commit(lambda: sync.delay(instance.pk))


def tag_saved(sender, instance, **kwargs):
    if kwargs["created"]:
        sync.delay(instance.pk)  # likely


post_save.connect(tag_saved, sender="shop.Tag")


@receiver(post_delete, sender=Tag)
def tag_deleted(sender, instance, **kwargs):
    sync.delay(instance.pk)  # likely


@receiver(m2m_changed, sender=Customer.tags.through)
def tags_changed(sender, instance, action, **kwargs):
    if action == "post_add":
        sync.delay(instance.pk)  # likely


def connected_by_a_registry(sender, instance, **kwargs):
    sync.delay(instance.pk)  # suspect


@receiver(settled)
def was_settled(sender, invoice, **kwargs):
    sync.delay(invoice.pk)  # likely
