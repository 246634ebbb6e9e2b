from django.contrib import admin
from django.urls import path

from shop import views

urlpatterns = [
    path("admin/", admin.site.urls),
    path("buy/", views.buy),
    path("reorder/", views.reorder),
    path("donate/", views.donate),
    path("subscribe/", views.subscribe),
]
