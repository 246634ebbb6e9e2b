"""requests, above its adapters, which is where fakes such as `responses` step in."""

from __future__ import annotations

from typing import Any
from urllib.parse import urlsplit

import requests

from racekit.probes.outside.sending import is_in_process, requesting
from racekit.probes.patches import Function, Patches


def attach(patches: Patches) -> None:
    patches.wrap(requests.Session, "send", _observe)


def _observe(original: Function) -> Function:
    def observed(session: Any, request: Any, **kwargs: Any) -> Any:
        if (host := _outside_host(session, request)) is None:
            return original(session, request, **kwargs)
        with requesting("requests", request.method, host):
            return original(session, request, **kwargs)

    return observed


def _outside_host(session: Any, request: Any) -> str | None:
    try:
        adapter = session.get_adapter(request.url)
        return None if is_in_process(adapter) else urlsplit(request.url).hostname
    except (AttributeError, ValueError):
        # requests is about to raise its own error for this request.
        return None
