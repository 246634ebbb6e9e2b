"""Tells a function that hands a job to a queue from other things that can be called."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TypeGuard

_TASK_CLASSES = (("celery.app.task", "Task"), ("dramatiq", "Actor"))


def publishes_when_called(client: object) -> TypeGuard[Callable[..., object]]:
    """A class or a task is callable too, but calling a task runs it here and publishes nothing."""
    tasks = tuple(getattr(sys.modules.get(module), name, ()) for module, name in _TASK_CLASSES)
    return callable(client) and not isinstance(client, (type, *tasks))
