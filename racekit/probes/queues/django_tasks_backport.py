"""django-tasks, which is django.tasks for Django before version 6."""

from racekit.probes.patches import Patches
from racekit.probes.queues import django_tasks


def attach(patches: Patches) -> None:
    django_tasks.attach(patches, "django_tasks")
