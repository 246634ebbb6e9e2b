import logging
import os

from psycopg.conninfo import conninfo_to_dict

import racekit

SECRET_KEY = "only-an-example"
INSTALLED_APPS = ["shop"]
ROOT_URLCONF = "shop.urls"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
EMAIL_BACKEND = "django.core.mail.backends.console.EmailBackend"

_database = conninfo_to_dict(os.environ.get("DATABASE_URL", "dbname=shop"))
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": _database.pop("dbname"),
        "OPTIONS": _database,
        "ATOMIC_REQUESTS": True,
        "CONN_MAX_AGE": 60,
    }
}

# Celery reads its broker from CELERY_BROKER_URL in the environment.
CELERY_DB_REUSE_MAX = 100

if log := os.environ.get("SHOP_LOG"):
    logging.getLogger("racekit").addHandler(logging.FileHandler(log))
    racekit.record(entities={"send_receipt": "order_id"})
