import django_rq
from celery import shared_task
from django.db import models, transaction

RQ = {"COMMIT_MODE": "on_db_commit"}


class Report(models.Model): ...


@shared_task
def build(pk): ...


class OneTransaction:
    def __call__(self, request):
        with transaction.atomic():
            return self.get_response(request)


def make(request):
    report = Report.objects.create()
    django_rq.enqueue(build, report.pk)
    build.delay(report.pk)  # suspect


def resolve_report(root, info):
    build.delay(Report.objects.create().pk)  # suspect
