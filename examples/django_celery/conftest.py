"""A throwaway PostgreSQL and Redis, in place of the ones that a project already has."""

import os
import subprocess
import tempfile

import pytest
from django.core.management import call_command
from django.db import connection
from psycopg.conninfo import conninfo_to_dict


@pytest.fixture(scope="session")
def redis_socket():
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/redis"
        command = ["redis-server", "--port", "0", "--unixsocket", path, "--save", ""]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert any("ready to accept" in line.lower() for line in server.stdout)
                yield path
            finally:
                server.kill()


@pytest.fixture(scope="session", autouse=True)
def broker(redis_socket):
    os.environ["CELERY_BROKER_URL"] = f"redis+socket://{redis_socket}"


@pytest.fixture(scope="session")
def django_db_setup(racekit_shared_postgres, django_db_blocker):
    # For a worker process, which inherits the environment.
    os.environ["DATABASE_URL"] = racekit_shared_postgres.conninfo
    options = conninfo_to_dict(racekit_shared_postgres.conninfo)
    connection.settings_dict.update(NAME=options.pop("dbname"), OPTIONS=options)
    with django_db_blocker.unblock():
        call_command("migrate", run_syncdb=True, verbosity=0)
