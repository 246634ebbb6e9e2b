import json
import os

SECRET_KEY = "shop"
USE_TZ = True
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
INSTALLED_APPS = ["django_q", "shop"]
DATABASES = {
    alias: {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": f"{alias}.db",
        "TEST": {"NAME": f"test_{alias}.db"},
    }
    for alias in ("default", "other")
}
Q_CLUSTER = {"timeout": 60, "retry": 90, **json.loads(os.environ["SHOP_CLUSTER"])}
