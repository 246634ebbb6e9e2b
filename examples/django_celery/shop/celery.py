import os

from celery import Celery, Task

import racekit

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shop.settings")


class AfterCommitTask(Task):
    """The fix: each job waits for the commit."""

    def apply_async(self, *args, **kwargs):
        racekit.after_commit(super().apply_async, *args, **kwargs)


racekit.install()
app = Celery("shop", task_cls=AfterCommitTask if os.environ.get("SHOP_FIXED") else Task)
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()
