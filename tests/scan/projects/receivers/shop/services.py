from django.contrib import admin
from django.db import transaction

from shop.models import Invoice, Note, Tag, settled
from shop.tasks import sync


@transaction.atomic
def close(note_id):
    Note.objects.create()
    Note.objects.get(pk=note_id).customer.save(update_fields=["email"])
    settled.send(sender=Invoice, invoice=Invoice.objects.issue())


def find_tag(name):
    Tag.objects.get_or_create(name=name)


@admin.register(Invoice)
class InvoiceAdmin(admin.ModelAdmin):
    def save_model(self, request, obj, form, change):
        super().save_model(request, obj, form, change)
        sync.delay(obj.pk)  # likely

    def resend(self, request, queryset):
        queryset.update(sent=True)
        sync.delay(1)
