"""Enqueue methods that were bound before the probes attached, as by `send = app.send_task`.

A call through one goes past its probe, so racekit would neither run the job nor know of it.
"""

from __future__ import annotations

import gc
import inspect
from types import FunctionType, MethodType
from typing import Any

from racekit.probes.namespaces import module_namespaces
from racekit.prove.databases import CannotProve

_PROBES = ("racekit.probes.queues.", "racekit.probes.named")


def rebind_early_methods() -> None:
    """Mend those that are a module's globals, and refuse to go on while there is any other."""
    if not _bound_too_early():
        return
    _rebind_globals()
    gc.collect()
    for method in _bound_too_early():
        raise CannotProve(
            f"{method.__qualname__} was stored before racekit could watch it, so a job could go "
            "unseen. Look the method up at each call, or run pytest with --racekit"
        )


def _rebind_globals() -> None:
    for namespace in module_namespaces():
        for name, value in namespace.copy().items():
            if type(value) is MethodType and (probed := _probed_version(value)):
                namespace[name] = MethodType(probed, value.__self__)


def _bound_too_early() -> list[MethodType]:
    return [one for one in gc.get_objects() if type(one) is MethodType and _probed_version(one)]


def _probed_version(method: MethodType) -> FunctionType | None:
    if type(method.__func__) is not FunctionType:
        return None
    found = inspect.getattr_static(method.__self__, method.__name__, None)
    current: Any = found.__func__ if type(found) is classmethod else found
    wraps_it = type(current) is FunctionType and vars(current).get("__wrapped__") is method.__func__
    return current if wraps_it and current.__globals__["__name__"].startswith(_PROBES) else None
