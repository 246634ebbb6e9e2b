from celery import shared_task
from django.db import models, transaction
from django.urls import path
from django.utils.decorators import method_decorator
from django.views.generic import CreateView, View
from rest_framework import serializers, viewsets
from rest_framework.decorators import action


class Report(models.Model): ...


@shared_task
def build(pk): ...


def make(request):
    build.delay(Report.objects.create().pk)  # likely


def only_asks(request, pk):
    build.delay(Report.objects.get(pk=pk).pk)


@transaction.non_atomic_requests
def opts_out(request):
    helper(request)


def helper(request):
    build.delay(Report.objects.create().pk)


def opts_out_in_the_urls(request):
    build.delay(Report.objects.create().pk)


@method_decorator(transaction.non_atomic_requests, name="dispatch")
class OptsOut(View):
    def post(self, request):
        build.delay(Report.objects.create().pk)


class New(CreateView):
    def form_valid(self, form):
        response = super().form_valid(form)
        build.delay(self.object.pk)  # likely
        return response


class ReportSerializer(serializers.ModelSerializer):
    def create(self, validated_data):
        report = super().create(validated_data)
        build.delay(report.pk)  # likely
        return report


class Reports(viewsets.ModelViewSet):
    def perform_create(self, serializer):
        build.delay(serializer.save().pk)  # likely

    @action(detail=True)
    def rebuild(self, request, pk):
        report = self.get_object()
        report.save()
        build.delay(report.pk)  # likely


class AuditMiddleware:
    def __call__(self, request):
        build.delay(Report.objects.create().pk)


@shared_task
def nightly():
    build.delay(Report.objects.create().pk)


urlpatterns = [path("out/", transaction.non_atomic_requests(opts_out_in_the_urls))]
