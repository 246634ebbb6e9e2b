SECRET_KEY = "unused"
USE_TZ = True
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
INSTALLED_APPS = ["django.contrib.contenttypes", "background_task", "shop"]
DATABASES = {
    alias: {"ENGINE": "django.db.backends.sqlite3", "NAME": alias, "TEST": {"NAME": f"{alias}.db"}}
    for alias in ("default", "other")
}
CHANNEL_LAYERS = {"default": {"BACKEND": "channels.layers.InMemoryChannelLayer"}}
