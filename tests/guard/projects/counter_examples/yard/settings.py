SQLITE = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
DATABASES = {
    "default": {**SQLITE},
    "ledger": {**SQLITE},
    "replica": {**SQLITE, "TEST": {"MIRROR": "default"}},
}
INSTALLED_APPS = ["yard"]
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
SECRET_KEY = "for tests"
USE_TZ = True
