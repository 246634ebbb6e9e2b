"""Settings for tests. Production's also turn ATOMIC_REQUESTS on."""

import os

DATABASES = {
    "default": {"ENGINE": "django.db.backends.postgresql", "NAME": os.environ["PGDATABASE"]}
}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
INSTALLED_APPS = ["club"]
ROOT_URLCONF = "club.views"
SECRET_KEY = "only for tests"
USE_TZ = True
