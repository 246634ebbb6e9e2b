import os

import racekit

# "bare" is with no entities, and with nothing that the application says about itself.
BARE = os.environ.get("RECORDER_MODE") == "bare"
if BARE:
    racekit.record()
    racekit.observe = lambda *_, **__: None
else:
    mode = os.environ.get("RECORDER_MODE", "all")
    racekit.record(entities={"send_receipt": "order_id"}, mode=mode)

SECRET_KEY = "only for tests"
EMAIL_BACKEND = "django.core.mail.backends.dummy.EmailBackend"
ALLOWED_HOSTS = ["testserver"]
ROOT_URLCONF = "receipts.views"
INSTALLED_APPS = ["receipts"]
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
DATABASES = {
    "default": {"ENGINE": "django.db.backends.postgresql", "NAME": os.environ["PGDATABASE"]}
}
LOGGING = {
    "version": 1,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(name)s %(message)s"}},
    "handlers": {
        "file": {
            "class": "logging.FileHandler",
            "filename": os.environ["LOG"],
            "formatter": "plain",
        }
    },
    "loggers": {"racekit": {"handlers": ["file"], "propagate": False}},
}
