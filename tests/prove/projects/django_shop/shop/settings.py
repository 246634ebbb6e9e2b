import json
import os

DATABASES = {"default": json.loads(os.environ["SHOP_DATABASE"]) | {"ATOMIC_REQUESTS": True}}
INSTALLED_APPS = ["shop"]
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
USE_TZ = True
ROOT_URLCONF = "shop.urls"
SECRET_KEY = "for tests"
TASKS = {"default": {"BACKEND": "django_tasks.backends.dummy.DummyBackend"}}
RQ = {"COMMIT_MODE": "auto"}
RQ_QUEUES = {"default": {"URL": os.environ.get("SHOP_REDIS_URL", "redis://127.0.0.1:1")}}
