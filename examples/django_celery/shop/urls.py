from django.urls import path

from shop import views

urlpatterns = [
    path("orders", views.create),
    path("orders/<int:order_id>/pay", views.pay),
    path("orders/<int:order_id>/address", views.change_address),
    path("orders/<int:order_id>/cancel", views.cancel),
]
