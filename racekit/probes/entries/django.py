"""A request to Django, from a server or from the test client."""

from __future__ import annotations

import inspect
from typing import Any

from django.core.handlers.base import BaseHandler
from django.db.transaction import Atomic

from racekit.probes.patches import Function, Patches
from racekit.probes.units import as_async_request, as_request


def attach(patches: Patches) -> None:
    patches.wrap(BaseHandler, "get_response", as_request)
    patches.wrap(BaseHandler, "get_response_async", as_async_request)
    patches.wrap(BaseHandler, "make_view_atomic", _name_the_setting)


def _name_the_setting(original: Function) -> Function:
    def make_view_atomic(handler: Any, view: Any) -> Any:
        layer = wrapped = original(handler, view)
        while layer is not view and inspect.isfunction(layer) and hasattr(layer, "__wrapped__"):
            for cell in layer.__closure__ or ():
                if isinstance(cell.cell_contents, Atomic):
                    cell.cell_contents._racekit_setting = "ATOMIC_REQUESTS"
            layer = layer.__wrapped__
        return wrapped

    return make_view_atomic
