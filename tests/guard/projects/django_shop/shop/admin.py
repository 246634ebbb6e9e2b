from django.contrib import admin

from shop.models import Invoice, Order
from shop.tasks import send_receipt


@admin.register(Order)
class OrderAdmin(admin.ModelAdmin):
    def save_model(self, request, obj, form, change):
        super().save_model(request, obj, form, change)
        send_receipt.delay(obj.pk)


@admin.register(Invoice)
class InvoiceAdmin(admin.ModelAdmin):
    def save_model(self, request, obj, form, change):
        super().save_model(request, obj, form, change)
        send_receipt.delay(obj.pk)

    def delete_model(self, request, obj):
        number = obj.pk
        super().delete_model(request, obj)
        send_receipt.delay(number)
