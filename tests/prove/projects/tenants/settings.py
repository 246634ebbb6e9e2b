import json
import os

ENGINE = {"ENGINE": "django_tenants.postgresql_backend"}
DATABASES = {"default": json.loads(os.environ["LIBRARY_DATABASE"]) | ENGINE}
DATABASE_ROUTERS = ["django_tenants.routers.TenantSyncRouter"]
INSTALLED_APPS = SHARED_APPS = ["django_tenants", "schools", "django.contrib.contenttypes"]
TENANT_APPS = ["django.contrib.contenttypes"]
TENANT_MODEL = "schools.School"
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
SECRET_KEY = "for tests"
USE_TZ = True
