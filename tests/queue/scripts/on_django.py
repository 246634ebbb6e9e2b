"""Enqueues and receives through a Django alias, with a rollback and then with a commit."""

import sys

from django.conf import settings
from django.db import transaction
from psycopg.conninfo import conninfo_to_dict

from racekit import RacekitError, queue

params = conninfo_to_dict(sys.argv[1])
database = {"ENGINE": "django.db.backends.postgresql", "NAME": params["dbname"], "OPTIONS": params}
settings.configure(DATABASES={"default": database})
try:
    raise SystemExit(f"autocommit gave {queue.first_delivery('default', 'd')}")
except RacekitError:
    pass
for payload in 0, 1:
    with transaction.atomic():
        queue.enqueue("default", "t", payload)
        assert queue.first_delivery("default", "d")
        transaction.set_rollback(payload == 0)
