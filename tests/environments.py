"""The environment of a sample project's process, pointed at a scratch database."""

import os

from psycopg.conninfo import conninfo_to_dict

LIBPQ_VARIABLES = {"dbname": "PGDATABASE", "application_name": "PGAPPNAME"}


def environment_for(scratch):
    foreign = ("PYTEST_", "PG", "DJANGO_", "CELERY_")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
    libpq = {
        LIBPQ_VARIABLES.get(name, f"PG{name.upper()}"): str(value)
        for name, value in conninfo_to_dict(scratch.conninfo).items()
    }
    return inherited | libpq | {"DATABASE_SCHEMA": scratch.schema}
