"""One probe for each queue library."""

from racekit.probes.queues.callbacks import enqueued_by
from racekit.probes.registry import Probe

__all__ = ["QUEUES", "enqueued_by"]

QUEUES = (
    # Celery's modules import each other, so no one of them is sure to be complete last.
    Probe("Celery", "celery.app.task", "queues.celery"),
    Probe("Celery", "celery.app.base", "queues.celery_app"),
    Probe("Celery", "celery.canvas", "queues.celery_canvas"),
    Probe("RQ", "rq", "queues.rq"),
    Probe("django-rq", "django_rq.queues", "queues.django_rq"),
    Probe("Dramatiq", "dramatiq", "queues.dramatiq"),
    Probe("Huey", "huey", "queues.huey"),
    Probe("arq", "arq", "queues.arq"),
    Probe("Taskiq", "taskiq", "queues.taskiq"),
    Probe("django.tasks", "django.tasks", "queues.django_tasks"),
    Probe("django-tasks", "django_tasks", "queues.django_tasks_backport"),
    Probe("Procrastinate", "procrastinate", "queues.procrastinate"),
    Probe("PgQueuer", "pgqueuer", "queues.pgqueuer"),
)
