"""Creates the table of django-tasks-db. The argument is a database's settings, as JSON."""

import json
import sys

import django
from django.apps import apps
from django.conf import settings
from django.db import connection

DATABASES = {"default": json.loads(sys.argv[1])}
settings.configure(INSTALLED_APPS=["django_tasks_db"], DATABASES=DATABASES)
django.setup()
with connection.schema_editor() as editor:
    editor.create_model(apps.get_model("django_tasks_database", "DBTaskResult"))
