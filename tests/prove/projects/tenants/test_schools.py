from django.db import connection
from django_tenants.utils import schema_context

from schools import jobs
from schools.models import School


def test_enrol(db):
    for name in ("north", "south"):
        School.objects.create(schema_name=name)
        with connection.cursor() as cursor:
            cursor.execute(f"CREATE SCHEMA {name}")
            cursor.execute(f"CREATE TABLE {name}.pupils (name text)")
    with schema_context("north"):
        jobs.enrol(jobs.in_its_school)
        jobs.enrol(jobs.in_another, headers={"_schema_name": "south"})
        jobs.enrol(jobs.in_public)
