from celery import Celery
from django.db import connection, transaction
from tenant_schemas_celery.app import CeleryApp

aware, plain = CeleryApp(broker="memory://localhost"), Celery(broker="memory://localhost")


def list_pupils():
    with connection.cursor() as cursor:
        cursor.execute("SELECT name FROM pupils")


in_its_school = aware.task(list_pupils, name="in_its_school", shared=False)
in_another = aware.task(list_pupils, name="in_another", shared=False)
in_public = plain.task(list_pupils, name="in_public", shared=False)


@transaction.atomic
def enrol(job, **options):
    with connection.cursor() as cursor:
        cursor.execute("INSERT INTO pupils VALUES ('Ada')")
    job.apply_async(**options)
