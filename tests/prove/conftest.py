from contextlib import suppress

import pytest
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict


@pytest.fixture
def django_database(scratch):
    params = conninfo_to_dict(scratch.conninfo)
    name = params.pop("dbname")
    del params["options"]
    with scratch.connect(autocommit=True) as db:
        # Django makes its test database from this one.
        if not db.execute("SELECT FROM pg_database WHERE datname = 'postgres'").rowcount:
            # Another xdist worker on the same server may be first.
            with suppress(errors.DuplicateDatabase, errors.UniqueViolation):
                db.execute("CREATE DATABASE postgres TEMPLATE template0")
    test = {"NAME": f"{name}_test", "TEMPLATE": "template0"}
    engine = "django.db.backends.postgresql"
    return {"ENGINE": engine, "NAME": name, "OPTIONS": params, "TEST": test}


@pytest.fixture
def alchemy_database(scratch):
    params = conninfo_to_dict(scratch.conninfo)
    native = {name: params.get(name) for name in ("host", "port", "user", "password")}
    native |= {"database": params["dbname"], "server_settings": {"search_path": scratch.schema}}
    return [params, native]
