"""A request to Django, from a server or from the test client."""

from django.core.handlers.base import BaseHandler

from racekit.probes.patches import Patches
from racekit.probes.units import as_async_request, as_request


def attach(patches: Patches) -> None:
    patches.wrap(BaseHandler, "get_response", as_request)
    patches.wrap(BaseHandler, "get_response_async", as_async_request)
