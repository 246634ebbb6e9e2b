import json
import os

if os.environ.get("LIBRARY_DRIVER") == "pymysql":
    import pymysql

    pymysql.install_as_MySQLdb()

DATABASES = {"default": json.loads(os.environ["LIBRARY_DATABASE"])}
INSTALLED_APPS = ["lending"]
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
USE_TZ = True
SECRET_KEY = "for tests"
TEST_RUNNER = "racekit.testing.django.GuardRunner"
