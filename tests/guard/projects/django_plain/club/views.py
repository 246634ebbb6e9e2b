from django.http import HttpResponse
from django.urls import path

from club.jobs import welcome
from club.models import Member


def join(request):
    welcome.delay(Member.objects.create().pk)
    return HttpResponse(status=201)


def rejoin(request):
    welcome.delay(Member.objects.create().pk)
    return HttpResponse(status=201)


urlpatterns = [path("join/", join), path("rejoin/", rejoin)]
